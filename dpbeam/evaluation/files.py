"""Compares tables in files."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import apache_beam as beam
import pyarrow as pa

from dpbeam.algorithms.formulas import FormulasLike, parse_formulas
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.profile import ColumnProfile, profiles_of
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError, check_installed
from dpbeam.evaluation import prediction, realism, row_samples
from dpbeam.evaluation.counting import CompareTables
from dpbeam.evaluation.distances import HOLDOUT, REAL, SYNTHETIC
from dpbeam.evaluation.findings import Json, samples_in
from dpbeam.evaluation.histories import compare_histories
from dpbeam.evaluation.plan import Request
from dpbeam.evaluation.worst import worst_three
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.sink import Destination
from dpbeam.formats.source import Source
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import read_file, read_schema
from dpbeam.pipelines.scratch import scratch
from dpbeam.privacy.unit import PrivacyUnit
from dpbeam.transforms.reading import OpenTable
from dpbeam.transforms.wiring import apply


def as_written(reading: ReadOptions) -> ReadOptions:
    """How to read a table that dpbeam wrote from one that is read with `reading`."""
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


def _write_findings(findings: Json, place: Destination) -> Iterator[str]:
    place.files.rename(place.stage([json.dumps(findings).encode()]), f"{place.staging}/done")
    yield place.staging


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """The settings of `dpbeam evaluate`."""

    real: str
    synthetic: str
    holdout: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    """Of the real table and the hold-out. The synthetic one is laid out as dpbeam writes it."""
    schema: Schema = field(default_factory=Schema)
    columns: list[str] | None = None
    exclude: list[str] | None = None
    by: Sequence[str] | None = None
    target: str | None = None
    formula: FormulasLike = None
    weight: str | None = None
    person_id: str | None = None
    order_by: str | None = None
    copies: bool = False
    realism: bool = False

    def __post_init__(self) -> None:
        if self.order_by is not None and self.person_id is None:
            raise UserError(
                "--order-by puts each person's rows in order, so it needs to know who a person "
                "is. Name that column with --person-id."
            )


def _order(config: EvaluationConfig, whole: Header, unit: PrivacyUnit) -> ColumnProfile | None:
    if config.order_by is None:
        return None
    (column,) = whole.select([whole.resolve(config.order_by, "--order-by")]).fields
    if column == unit.person:
        raise UserError(
            f"--order-by and --person-id both name {column.name!r}. Give --order-by the column "
            "that says when a row happened."
        )
    spec = config.schema.spec(column.name)
    return ColumnProfile.about(column, ColumnSpec() if spec.type in ("id", "drop") else spec)


def _check_history_keys(request: Request, sources: dict[str, Source]) -> None:
    for role, source in sources.items():
        for option, name in zip(("--person-id", "--order-by"), request.history_keys, strict=False):
            if name not in source.header.names:
                raise UserError(
                    f"{option} names {name!r}, which {request.paths[role]} lacks. Give it that "
                    f"column, or leave {option} out."
                )
            source.header.select([name])


def _request(
    config: EvaluationConfig, paths: dict[str, str], sources: dict[str, Source]
) -> Request:
    """Only the synthetic table's columns are scored."""
    whole, drawn, schema = sources[REAL].header, sources[SYNTHETIC].header, config.schema
    # A column that was left out of the synthesis may be left out here too.
    exclude = [
        name
        for name in config.exclude or ()
        if name in drawn.names or whole.resolve(name, "--exclude") in drawn.names
    ]
    wanted = drawn.select(config.columns, exclude).names
    whole.check_names(wanted, config.synthetic)
    ids = [name for name, spec in schema.columns.items() if spec.type == "id"]
    unit = PrivacyUnit.of(whole, schema, config.person_id)
    ids += filter(None, [unit.person_id])
    weight, target = config.weight, config.target
    weights = [] if weight is None else whole.select([whole.resolve(weight, "--weight")]).names
    header = schema.select(whole, wanted, ids + weights)
    if HOLDOUT in paths:
        _check_holdout(sources[HOLDOUT], sources[REAL], paths[HOLDOUT], header.names + weights)
    if target is not None:
        check_installed("--target", "sklearn", "sklearn")
    return Request(
        profiles=profiles_of(header, schema),
        separator=header.separator,
        paths=paths,
        by=tuple(dict.fromkeys(_axis(name, "--by", whole, header) for name in config.by or ())),
        target=None if target is None else _axis(target, "--target", whole, header),
        weight=next(iter(weights), None),
        weighted=tuple(r for r, s in sources.items() if set(weights) & set(s.header.names)),
        copies=config.copies or HOLDOUT in paths,
        whole_rows=config.realism or bool(config.formula),
        unit=unit,
        order=_order(config, whole, unit),
    )


class Comparison:
    """An evaluation job. Building one reads the headers, and refuses what cannot be compared."""

    def __init__(self, config: EvaluationConfig) -> None:
        # Text is compared without the apostrophes that keep it from being a formula.
        reading = replace(config.reading, unescape_formulas=True)
        given = {REAL: config.real, SYNTHETIC: config.synthetic, HOLDOUT: config.holdout}
        paths = {role: path for role, path in given.items() if path is not None}
        self._tables = {
            role: OpenTable(path, as_written(reading) if role == SYNTHETIC else reading)
            for role, path in paths.items()
        }
        sources = {role: table._source for role, table in self._tables.items()}
        self.files = [info.path for source in sources.values() for info in source.infos]
        self.request, self._schema = _request(config, paths, sources), config.schema
        _check_history_keys(self.request, sources)
        self._formulas = parse_formulas(config.formula, self.request.names)

    def run(self, engine: Engine) -> Json:
        """The findings: see `findings_of`."""
        request = self.request
        engine.check_reachable(*request.paths.values())
        with scratch(engine.shared_folder) as place:

            def build(pipeline: beam.Pipeline) -> None:
                tables = {role: pipeline | f"Open {role}" >> t for role, t in self._tables.items()}
                tables | CompareTables(request) | "Write" >> apply(_write_findings, place)

            if not engine.run(build):
                raise UserError("The job was staged, and not run, so there are no scores.")
            if not place.files.info(path := f"{place.staging}/done"):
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
        samples, people = (
            {role: row_samples.from_text(own) for role, own in findings.pop(key).items()}
            for key in ("whole_rows", "whole_people")
        )
        if request.unit.person:
            histories = compare_histories(people, request, findings["numbers"])
            findings["scores"]["histories"] = histories
        if samples and min(map(len, samples.values())) >= realism.LEAST_ROWS:
            findings["scores"] |= self._of_whole_rows(samples)
        elif self._formulas:
            raise UserError(
                f"--formula needs {realism.LEAST_ROWS} rows in each table. Leave it out."
            )
        if samples:
            scores = findings["scores"]
            findings["scores"] = {"worst": worst_three(scores, findings["worst"])} | scores
        return findings

    def _of_whole_rows(self, samples: dict[str, pa.Table]) -> Json:
        from dpbeam.evaluation import quantities

        request = self.request
        header = Header(tuple(profile.field for profile in request.profiles), request.separator)
        descriptor, drafts = realism.read_samples(samples, header, self._schema)
        rows = drafts, {role: row_samples.weights_of(samples[role]) for role in drafts}
        scores = realism.realism(descriptor, drafts)
        scores |= {
            "quantities": quantities.summaries(*rows),
            "correlations": quantities.correlations(*rows),
        }
        formulas = [quantities.coefficients(formula, *rows) for formula in self._formulas]
        return scores | ({"formulas": formulas} if formulas else {})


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


def compare_files(real: str, synthetic: str, schema_path: str | None = None) -> Json:
    """The scores, as `dpbeam evaluate --json` prints them, from the local runner."""
    config = EvaluationConfig(real=real, synthetic=synthetic, schema=read_schema(schema_path))
    return Comparison(config).run(Engine())["scores"]
