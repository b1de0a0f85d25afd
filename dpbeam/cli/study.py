"""`dpbeam study`."""

from pathlib import Path
from typing import Annotated

import typer

from dpbeam.cli import display, results
from dpbeam.cli import options as o
from dpbeam.cli.perturb import NOISE, settings_of
from dpbeam.errors import UserError, check_installed


@o.taking(NOISE, o.READING, o.SQL_INPUT)
def study(
    context: typer.Context,
    input: Annotated[
        str, o.argument("DATASET", "adults, bank, ddos, heart, cmc, mgm or cahousing; or a table.")
    ] = "cahousing",
    output: Annotated[str, o.output("DIR", "A local folder for the files.")] = "results",
    label: Annotated[
        str | None, o.option("COL", "The column that a model is to predict. A table needs it.")
    ] = None,
    epsilon: o.Epsilon = 1.0,
    delta: o.Delta = o.DEFAULT_DELTA,
    schema: Annotated[
        str | None, o.option("FILE", "Public facts about columns. Default: all ranges and values.")
    ] = None,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    data_dir: Annotated[
        str, o.option("DIR", "The folder of the named datasets.", envvar="DPBEAM_DATA")
    ] = "data",
    n_trials: Annotated[
        int | None,
        o.option("N", "Optuna's trials a model. Default: 20.", None, "--n-trials", "--n_trials"),
    ] = None,
    epsilons: Annotated[
        str | None, o.option("E,E", "Where to compare the methods. Default: 0.3,1,3,10,30,100.")
    ] = None,
    mechanism: Annotated[
        str | None, o.choice("aim, mst, swift or independent. Default: aim.")
    ] = None,
    max_rows: Annotated[int | None, o.option("N", "Study a sample of the table.")] = None,
    max_train_rows: Annotated[
        int | None, o.option("N", "Fit and score tuned models on so many rows of a fold.")
    ] = None,
    quick: Annotated[
        bool, o.flag("--quick", "Few trials, rows and values of ε: about a minute.")
    ] = False,
    seed: Annotated[int, o.option("N", "For folds, noise and models.", o.RUNNING_PANEL)] = 0,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Measure what perturbed and synthetic rows cost a classifier. The results are not private.

    A study that was stopped goes on from where it was when it is run again.
    """
    check_installed("A study", "study", "sklearn", "optuna", "matplotlib")
    if "://" in output:
        raise UserError(f"A study writes to a local folder, not {output}. Choose one with -o.")

    from dpbeam.algorithms.config import from_arguments
    from dpbeam.evaluation.study.study import QUICK, Study

    given = {name: value for name, value in context.params.items() if value is not None}
    given["noise"] = settings_of(context)
    if epsilons is not None:
        given["epsilons"] = tuple(o.epsilons_in("--epsilons", epsilons))
    settings = from_arguments(Study, QUICK | given if quick else given)

    from dpbeam.evaluation.study.loading import load
    from dpbeam.transforms.local_runner import usable_cores

    o.engine_of(context)
    chosen = o.names_in(columns), o.names_in(exclude)
    data = load(
        o.inputs_of(context), label, data_dir, settings.max_rows, seed, display.warn, *chosen
    )

    from dpbeam.evaluation.study import summary
    from dpbeam.evaluation.study.running import run_study

    with display.progress_display(quiet) as progress:
        findings = run_study(data, settings, Path(output), workers or usable_cores(), progress)
    results.record(output=output)
    if failed := summary.failures(findings):
        display.warn(f"{failed} results are of models that failed to fit. See `status`.")
    if not quiet:
        display.say("\n".join([*summary.lines(findings, settings), display.NOT_PRIVATE]))
