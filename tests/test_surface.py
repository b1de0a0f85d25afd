"""Pins what users may rely on: public names, their arguments and results, flags and formats.

`tests/surface.txt` has a line for each promise. `python -m tests.test_surface` adds the new ones,
and never removes any.
"""

import dataclasses
import inspect
import json
import re
import typing
from pathlib import Path

import pytest
import typer
import yaml

import dpbeam
from dpbeam import castle, privacyhistos, transforms
from dpbeam.algorithms.anonymizing.measures import Measures
from dpbeam.algorithms.histograms.model import HistogramModel
from dpbeam.algorithms.kmeans.clusters import Clusters
from dpbeam.cli.app import app
from dpbeam.evaluation.cluster_errors import ClusterErrors
from dpbeam.privacy.ledger import Step
from dpbeam.transforms.discovery import LearntDescriptor

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests" / "surface.txt"
COMMANDS = typer.main.get_command(app).commands


def fields(cls):
    return " ".join(field.name for field in dataclasses.fields(cls))


MEMBERS = {
    dpbeam.Accountant: "__init__ allot",
    dpbeam.Clustering: "labels elbow recluster",
    dpbeam.DatabaseModel: "ledger rows sample save load",
    dpbeam.DatasetDescriptor: "names domain rows encode decode to_json from_json save load",
    dpbeam.KMeans: "__init__ fit predict fit_predict transform score",
    dpbeam.Ledger: fields(dpbeam.Ledger).replace("key_tag", "") + " shares to_json from_json",
    dpbeam.MIAdaptiveDPAnonymizer: "__init__ fit fit_resample transform get_feature_names_out",
    dpbeam.Model: "descriptor ledger rows sample marginal save load to_mbi",
    dpbeam.UserError: "",
    castle.CASTLE: "__init__ insert cycle flush measures ledger",
    transforms.ReadTable: "__init__ table_schema",
    # Users get these as results, and do not import them.
    Clusters: "sizes centroids labels elbow recluster",
    ClusterErrors: "",
    HistogramModel: "sample",
    Measures: fields(Measures) + " share_suppressed",
    Step: fields(Step),
}
"""Of any other public class, only the constructor is public, or the fields if it is a tuple."""


def of_call(name, call):
    yield f"{name}()"
    parameters = [p for p in inspect.signature(call).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        how = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"place {place}"
        default = "required" if parameter.default is parameter.empty else repr(parameter.default)
        yield f"{name}({parameter.name}): {how}, {default}"


def result_of(transform):
    if transform is transforms.LearnDescriptor:
        return LearntDescriptor._fields
    return getattr(typing.get_type_hints(transform.expand)["return"], "_fields", ())


def of_class(name, cls):
    yield name
    if issubclass(cls, tuple):  # users unpack it, so it can never grow
        yield f"{name} is {cls._fields}"
    if hasattr(cls, "expand"):
        yield f"{name} gives {result_of(cls) or 'one PCollection'}"
    for member in MEMBERS.get(cls, "" if issubclass(cls, tuple) else "__init__").split():
        if member == "__init__":
            yield from of_call(name, cls.__init__)
        elif inspect.isroutine(found := getattr(cls, member, None)):
            yield from of_call(f"{name}.{member}", found)
        elif hasattr(cls, member) or member in fields(cls).split():
            yield f"{name}.{member}"


def of_command(name, command):
    yield f"dpbeam {name}"
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for parameter in command.params:
        default = "required" if parameter.required else str(parameter.default)
        if parameter in arguments:
            place = arguments.index(parameter)
            yield f"dpbeam {name} {parameter.metavar}: place {place}, {default}"
            continue
        takes = "flag" if parameter.is_flag else "values" if parameter.multiple else "value"
        for spelling in (*parameter.opts, *parameter.secondary_opts):
            yield f"dpbeam {name} {spelling}: {takes}, {default}"


def surface():
    modules = (dpbeam, transforms, castle, privacyhistos)
    public = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    public |= {f"<{cls.__name__}>": cls for cls in MEMBERS if cls not in public.values()}
    for name, thing in public.items():
        yield from (of_class if inspect.isclass(thing) else of_call)(name, thing)
    for name, command in COMMANDS.items():
        yield from of_command(name, command)


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def test_nothing_that_was_promised_has_changed():
    assert sorted(pinned() - set(surface())) == []


def test_each_addition_is_deliberate():
    assert sorted(set(surface()) - pinned()) == [], "To promise these: python -m tests.test_surface"


def defaults(call):
    parameters = inspect.signature(call).parameters
    return {name: parameter.default for name, parameter in parameters.items() if name != "table"}


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("synthesize", transforms.Synthesize),
        ("histograms", transforms.CombineHistograms),
        ("anonymize", transforms.Anonymize),
        ("cluster", transforms.Cluster),
        ("perturb", transforms.Perturb),
    ],
)
def test_a_call_its_transform_and_its_command_agree(name, transform):
    call = getattr(dpbeam, name)
    assert defaults(call).items() <= defaults(transform).items()
    assert result_of(transform) == typing.get_type_hints(call)["return"]._fields
    flags = {
        p.name: inspect.Parameter.empty if p.required else p.default for p in COMMANDS[name].params
    }
    renamed = {"marginals": "marginal", "hierarchies": "hierarchy"}
    wanted = {
        renamed.get(key, key): value for key, value in defaults(call).items() if key != "noise"
    }
    assert wanted.items() <= flags.items()


def test_the_docs_name_everything_that_is_public():
    text = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    words = set(re.findall(r"[\w-]+", text))
    flags = {
        p.opts[0] for c in COMMANDS.values() for p in c.params if p.param_type_name == "option"
    }
    names = {name for m in (dpbeam, transforms, castle, privacyhistos) for name in m.__all__}
    assert sorted((flags | names) - words) == []


def test_the_public_modules_need_no_import_of_their_own(monkeypatch):
    monkeypatch.delattr(dpbeam, "transforms")
    assert dpbeam.transforms is transforms


def test_each_version_of_each_format_has_a_stored_sample():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "dpbeam").rglob("*.py"))
    newest = dict(re.findall(r'FORMAT, _?VERSION = "dpbeam\.(\w+)", (\d+)', source))
    newest["schema"] = dpbeam.descriptors.schema.VERSION
    newest["histograms_config"] = dpbeam.algorithms.histograms.config.VERSION
    newest["tables"] = dpbeam.descriptors.relational.declarations.VERSION
    assert len(newest) >= 9
    for name, last in newest.items():
        for version in range(1, int(last) + 1):
            (sample,) = (ROOT / "tests" / "stored").glob(f"{name}_v{version}.*")
            load = json.loads if sample.suffix == ".json" else yaml.safe_load
            assert load(sample.read_text(encoding="utf-8"))["version"] == version


if __name__ == "__main__":
    lines = sorted(pinned() | set(surface()))
    PINNED.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
