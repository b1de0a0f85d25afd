"""`dpbeam analyze`."""

import json
import warnings
from typing import Annotated

import typer

from dpbeam.cli import display, results
from dpbeam.cli import options as o
from dpbeam.errors import NeverMeasured


def analyze(
    context: typer.Context,
    model: o.ModelFile,
    formula: Annotated[str, o.argument("FORMULA", 'A regression, such as "y ~ a + b".')],
    family: Annotated[str, o.choice("gaussian, binomial or poisson.")] = "gaussian",
) -> None:
    """Fit a regression from a saved model, with intervals that include the privacy noise.

    It costs no budget.
    """
    from dpbeam.algorithms.synthesis.model import from_json
    from dpbeam.local import analysis
    from dpbeam.pipelines.inputs import read_file

    o.engine_of(context)
    with warnings.catch_warnings(record=True, action="always", category=NeverMeasured) as told:
        found = analysis.analyze(from_json(read_file(model), model), formula, family=family)
    for warning in told or ():
        if warning.category is NeverMeasured:
            display.warn(str(warning.message))
    if context.params["as_json"]:
        coefficients = json.loads(found.to_json(orient="index", double_precision=15))
        result = {"formula": formula, "family": family, "coefficients": coefficients}
        results.record(**result, **found.attrs)
        return
    display.say(found.to_string(float_format="{:.4g}".format, na_rep="n/a"))
    display.say("Low and high are a 95% interval, for sampling and the privacy noise together.")
