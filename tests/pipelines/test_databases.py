import os
import shutil
from pathlib import Path

import pytest

from dpbeam.errors import UserError
from dpbeam.pipelines.databases import open_database
from tests.shops import TABLES, shop, write_files


def test_paths_are_relative_to_the_list_and_may_be_folders_or_globs(tmp_path):
    path = write_files(tmp_path / "in", shop(20))
    os.renames(tmp_path / "in/orders.csv", tmp_path / "in/orders/2024.csv")
    Path(path).write_text(TABLES.replace("orders.csv", "orders/").replace("items.csv", "it*.csv"))
    database = open_database(path)
    with database.read(["orders", "items"]) as sources:
        rows = {n: sum(map(len, own.batches(own.header.names))) for n, own in sources.items()}
    assert rows == {name: len(shop(20)[name]) for name in rows}
    assert {path, f"{tmp_path}/in/orders/2024.csv"} < {*database.files}


@pytest.mark.parametrize(
    ("duplicate", "words"),
    [(os.link, "both read"), (os.symlink, "both read"), (shutil.copy, "holds a copy")],
)
def test_a_private_file_cannot_be_listed_again_as_public(tmp_path, duplicate, words):
    path = write_files(tmp_path, shop())
    duplicate(tmp_path / "customers.csv", tmp_path / "again.csv")
    Path(path).write_text(TABLES + "  again: {path: again.csv, public: true}\n")
    with pytest.raises(UserError, match=words):
        open_database(path)


def test_a_table_needs_a_path(tmp_path):
    path = write_files(tmp_path, shop(20))
    Path(path).write_text(TABLES.replace("path: cards.csv, ", ""))
    with pytest.raises(UserError, match="'cards' needs a `path`"):
        open_database(path)
