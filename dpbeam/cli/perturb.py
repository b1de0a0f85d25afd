"""`dpbeam perturb`, and the options that `dpbeam study` shares with it."""

from typing import TYPE_CHECKING, Annotated

import typer

from dpbeam.cli import display
from dpbeam.cli import options as o
from dpbeam.cli.databases import release

if TYPE_CHECKING:
    from dpbeam.algorithms.perturbing.settings import Perturbing

_PANEL = "Noise"


def _spellings(name: str) -> tuple[str, str]:
    """The original spells its options with underscores, so those work too."""
    return f"--{name.replace('_', '-')}", f"--{name}"


_MiWeight = Annotated[
    float,
    o.option(
        "W",
        "How far mutual information moves a feature's ε, from 0 to 1.",
        _PANEL,
        *_spellings("mi_weight"),
    ),
]
_Threshold = Annotated[
    float,
    o.option(
        "R",
        "Features with |r| above it form a group.",
        _PANEL,
        *_spellings("correlation_threshold"),
    ),
]
_NoiseType = Annotated[
    str, o.choice("For numbers: laplace, gaussian or piecewise.", _PANEL, *_spellings("noise_type"))
]
_Favor = Annotated[
    str, o.choice("Which features get less noise: unimportant, important or none.", _PANEL)
]
_Calibration = Annotated[
    str, o.choice("record, or source: the original's, which protects nobody.", _PANEL)
]
_LearningShare = Annotated[
    float, o.option("S", "The part of ε spent on learning. 0 needs a full schema.", _PANEL)
]
NOISE: o.Group = {
    "mi_weight": (_MiWeight, 0.8),
    "correlation_threshold": (_Threshold, 0.7),
    "noise_type": (_NoiseType, "laplace"),
    "favor": (_Favor, "unimportant"),
    "calibration": (_Calibration, "record"),
    "learning_share": (_LearningShare, 0.2),
}


def settings_of(context: typer.Context) -> "Perturbing":
    from dpbeam.algorithms.perturbing.settings import Perturbing

    return Perturbing(**{name: context.params[name] for name in ("epsilon", "delta", *NOISE)})


@o.taking(NOISE, o.READING, o.WRITING, o.HISTORY, o.SQL_INPUT, o.SQL_OUTPUT, o.RETRIES)
def perturb(
    context: typer.Context,
    input: o.Input,
    output: o.Output,
    label: Annotated[str, o.option("COL", "The column that a model is to predict.")],
    epsilon: o.Epsilon,
    delta: o.Delta = o.DEFAULT_DELTA,
    schema: o.SchemaFile = None,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    seed: o.Seed = None,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Randomise every cell of a labelled table, with ε split by mutual information.

    This hides each row's values, but not its presence.

    Beam's own options, such as --runner, may follow.
    """
    from dpbeam.algorithms.perturbing.settings import PerturbationConfig
    from dpbeam.pipelines.perturb import perturb_files

    with display.progress_display(quiet) as progress:
        engine = o.engine_of(context, progress)
        config = o.config_of(context, PerturbationConfig)
        ledger, output = release(
            context,
            engine,
            lambda path, writing: perturb_files(
                o.inputs_of(context), path, engine, config, writing
            ),
        )
    display.summarize(ledger, output, quiet)
    display.show_totals(engine.totals, quiet)
