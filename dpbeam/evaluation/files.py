"""Compares tables in files."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from dpbeam.descriptors.header import Header
from dpbeam.descriptors.profile import profiles_of
from dpbeam.errors import UserError, check_installed
from dpbeam.evaluation import prediction
from dpbeam.evaluation.counting import CompareTables
from dpbeam.evaluation.distances import HOLDOUT, REAL, SYNTHETIC
from dpbeam.evaluation.findings import Json, samples_in
from dpbeam.evaluation.plan import Request
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.sink import Destination
from dpbeam.formats.source import Source
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import read_file, read_schema
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.reading import OpenTable
from dpbeam.transforms.wiring import apply


def as_written(reading: ReadOptions) -> ReadOptions:
    """For a table that dpbeam wrote, from one that is read with `reading`."""
    return ReadOptions(
        skip_rows=0,
        header_rows=1,
        quotes="standard",
        unescape_formulas=True,
        proto_descriptors=reading.proto_descriptors,
        proto_message=reading.proto_message,
    )


def _axis(name: str, option: str, whole: Header, scored: Header) -> int:
    name = whole.resolve(name, option)
    if name not in scored.names:
        raise UserError(
            f"{option} names {name!r}, which is not scored: it is an id, the weight, left out, or "
            "not in the synthetic table. Choose another column."
        )
    if len(scored.names) < 2:
        raise UserError(f"{option} needs a second column beside {name!r}. Leave it out.")
    return scored.names.index(name)


def _send_home(findings: Json, scratch: Destination) -> Iterator[str]:
    scratch.files.rename(scratch.stage([json.dumps(findings).encode()]), f"{scratch.staging}/done")
    yield scratch.staging


@contextlib.contextmanager
def _scratch(engine: Engine) -> Iterator[Destination]:
    """A place that the workers can write and this process can read."""
    shared = engine.options.view_as(GoogleCloudOptions).temp_location
    with tempfile.TemporaryDirectory() as own:
        scratch = Destination.at(*locate(f"{(shared or own).rstrip('/')}/findings"))
        try:
            yield scratch
        finally:
            with contextlib.suppress(OSError):
                scratch.discard()


class Comparison:
    """Building one reads the headers, and refuses what cannot be compared.

    `reading` describes the real table and the hold-out. The synthetic one is laid out as dpbeam
    writes it, and only its columns count.
    """

    def __init__(
        self,
        real: str,
        synthetic: str,
        *,
        holdout: str | None = None,
        schema_path: str | None = None,
        reading: ReadOptions | None = None,
        columns: list[str] | None = None,
        exclude: list[str] | None = None,
        by: Sequence[str] = (),
        target: str | None = None,
        weight: str | None = None,
        copies: bool = False,
    ) -> None:
        # Text is compared without the apostrophes that keep it from being a formula.
        reading = replace(reading or ReadOptions(), unescape_formulas=True)
        paths = {REAL: real, SYNTHETIC: synthetic} | ({} if holdout is None else {HOLDOUT: holdout})
        self._tables = {
            role: OpenTable(path, as_written(reading) if role == SYNTHETIC else reading)
            for role, path in paths.items()
        }
        sources = {role: table._source for role, table in self._tables.items()}
        self.files = [info.path for source in sources.values() for info in source.infos]
        self.files += [locate(schema_path)[1]] if schema_path else []

        schema, whole = read_schema(schema_path), sources[REAL].header
        drawn = sources[SYNTHETIC].header
        # A column that was left out of the synthesis may be left out here too.
        exclude = [
            name
            for name in exclude or ()
            if name in drawn.names or whole.resolve(name, "--exclude") in drawn.names
        ]
        wanted = drawn.select(columns, exclude).names
        whole.check_names(wanted, synthetic)
        ids = [name for name, spec in schema.columns.items() if spec.type == "id"]
        weights = [] if weight is None else whole.select([whole.resolve(weight, "--weight")]).names
        header = schema.select(whole, wanted, ids + weights)
        if holdout is not None:
            _check_holdout(sources[HOLDOUT], sources[REAL], holdout, header.names + weights)
        if target is not None:
            check_installed("--target", "sklearn", "sklearn")
        self.request = Request(
            profiles=profiles_of(header, schema),
            separator=header.separator,
            paths=paths,
            by=tuple(dict.fromkeys(_axis(name, "--by", whole, header) for name in by)),
            target=None if target is None else _axis(target, "--target", whole, header),
            weight=next(iter(weights), None),
            weighted=tuple(r for r, s in sources.items() if set(weights) & set(s.header.names)),
            copies=copies or holdout is not None,
        )

    def run(self, engine: Engine) -> Json:
        """The findings: see `findings_of`."""
        request = self.request
        engine.check_reachable(*request.paths.values())
        with _scratch(engine) as scratch:

            def build(pipeline: beam.Pipeline) -> None:
                tables = {role: pipeline | f"Open {role}" >> t for role, t in self._tables.items()}
                tables | CompareTables(request) | "SendHome" >> apply(_send_home, scratch)

            if not engine.run(build):
                raise UserError("The job was staged, and not run, so there are no scores.")
            if not scratch.files.info(path := f"{scratch.staging}/done"):
                raise UserError(
                    "The job ran, but its workers do not share this machine's files. Give "
                    "--temp_location a folder that both can reach."
                )
            findings: Json = json.loads(read_file(path))
        if request.target is not None:
            found = prediction.predict(
                samples_in(findings, request), request.target, findings["ordered"]
            )
            findings["scores"]["prediction"] = {"target": request.names[request.target], **found}
        return findings


def _check_holdout(holdout: Source, real: Source, path: str, names: list[str]) -> None:
    if lacking := [name for name in names if name not in holdout.header.names]:
        raise UserError(f"The hold-out {path} lacks the column {lacking[0]!r}. Give it every one.")
    holdout.header.select(names)
    files = [{source.files.identity(i.path) for i in source.infos} for source in (holdout, real)]
    if files[0] & files[1]:
        raise UserError(
            f"The hold-out {path} is part of the real table. It must hold rows that the "
            "synthesizer never saw. Leave --holdout out if there are none."
        )


def compare_files(
    real: str, synthetic: str, schema_path: str | None = None, reading: ReadOptions | None = None
) -> dict[str, Any]:
    """The scores, as `dpbeam evaluate --json` prints them, from the local runner."""
    comparison = Comparison(real, synthetic, schema_path=schema_path, reading=reading)
    return comparison.run(Engine())["scores"]
