"""`dpbeam report`."""

import hashlib
from typing import Annotated

import typer

from dpbeam.cli import display
from dpbeam.cli import options as o


def write_release_report(model_path: str, output: str) -> bool:
    """Whether the page is safe to publish."""
    from dpbeam.algorithms.model import from_json
    from dpbeam.pipelines.inputs import read_file
    from dpbeam.reports.page import PageFile
    from dpbeam.reports.release import release_page
    from dpbeam.transforms.filesystems import locate

    page, content = PageFile(output, [locate(model_path)[1]]), read_file(model_path)
    model = from_json(content, model_path)
    page.write(release_page(model, hashlib.sha256(content).hexdigest()))
    return bool(model.ledger and not model.ledger.seeded)


def report(
    context: typer.Context,
    model: o.ModelFile,
    output: Annotated[str, o.output("PAGE.html", "The page to write.")],
    quiet: o.Quiet = False,
) -> None:
    """Describe a release on one HTML page, from its model alone. It costs no budget."""
    from dpbeam.privacy.ledger import SEEDED

    o.engine_of(context)
    safe = write_release_report(model, output)
    if not safe:
        display.warn(SEEDED)
    if not quiet:
        display.say(f"Wrote {output}." + " It is as safe to publish as the rows." * safe)
