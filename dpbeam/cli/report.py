"""`dpbeam report`."""

import hashlib
from typing import Annotated

import typer

from dpbeam.cli import display, results
from dpbeam.cli import options as o


def write_release_report(model_path: str, output: str) -> tuple[str, str] | None:
    """A headline and its reason, if the page cannot be called safe to publish."""
    from dpbeam.algorithms.database.model import DatabaseModel, read_any
    from dpbeam.pipelines.inputs import read_file
    from dpbeam.reports.database import database_page
    from dpbeam.reports.page import PageFile
    from dpbeam.reports.release import release_page, risk_of
    from dpbeam.transforms.filesystems import locate

    page, content = PageFile(output, [locate(model_path)[1]]), read_file(model_path)
    model, digest = read_any(content, model_path), hashlib.sha256(content).hexdigest()
    page.write(
        database_page(model, digest)
        if isinstance(model, DatabaseModel)
        else release_page(model, digest)
    )
    assert model.ledger is not None
    return risk_of(model.ledger)


def report(
    context: typer.Context,
    model: o.ModelFile,
    output: Annotated[str, o.output("PAGE.html", "The page to write.")],
    quiet: o.Quiet = False,
) -> None:
    """Describe a release on one HTML page, from its model alone. It costs no budget."""
    o.engine_of(context)
    if risk := write_release_report(model, output):
        display.warn(" ".join(risk))
    results.record(output=output, safe_to_publish=not risk)
    if not quiet:
        display.say(f"Wrote {output}." + " It is as safe to publish as the rows." * (not risk))
