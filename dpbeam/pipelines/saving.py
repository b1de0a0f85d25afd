"""Saves a job's model beside its output."""

from collections.abc import Callable, Iterator
from typing import Any

from dpbeam.errors import UserError
from dpbeam.formats.sink import Destination, check_apart
from dpbeam.formats.sql import is_url
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.local_runner import Workspace


def model_destination(path: str, output: Destination | None, overwrite: bool) -> Destination:
    if (
        is_url(path)
        or (destination := Destination.at(*locate(path), overwrite=overwrite)).is_folder
    ):
        raise UserError("A model is a file of its own, beside the output. Try model.json.")
    check_apart([output, destination] if output else [])
    return destination


def save_model(
    model: Any, to_json: Callable[[Any], str], destination: Destination, workspace: Workspace
) -> Iterator[str]:
    """The file holds its own ledger, so it may appear before the rows do."""
    with workspace.writing():
        destination.pledge(model.ledger.key_tag)
        destination.publish(destination.stage([to_json(model).encode()]), None)
    yield destination.path
