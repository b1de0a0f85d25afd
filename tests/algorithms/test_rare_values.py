import numpy as np
import pyarrow as pa
import pytest

import dpbeam
from dpbeam.algorithms.rare_values import WEIGHT, Search
from dpbeam.algorithms.screening import Screening
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.privacy.accountant import Grant
from tests.made_up import synthesize_text

ROWS = 30_000


def column(values, rare):
    """`rare` maps texts to their rows. The other rows are shared by `values`."""
    rng = np.random.default_rng(len(values))
    cells = [text for text, rows in rare.items() for _ in range(rows)]
    return rng.permutation([*cells, *rng.choice(values, ROWS - len(cells))]).tolist()


@pytest.mark.parametrize("lacked", range(6))
def test_a_row_backs_only_what_is_lacking_and_its_weights_have_a_fixed_norm(lacked):
    names = list("abcde")
    screening = Screening(terms=dpbeam.Accountant(1).terms, least_rows=0, searched=frozenset(names))
    columns = tuple(CategoryColumn(name=name, values=("known",)) for name in names)
    search = Search(dpbeam.DatasetDescriptor(columns, screening=screening), Grant("g", 0.01, 1e-9))
    row = {name: ["new" if i < lacked else "known"] for i, name in enumerate(names)}
    weights = search.count(pa.record_batch(row))["count"].to_numpy()
    assert len(weights) == lacked
    assert 0.9 * WEIGHT * bool(lacked) <= np.linalg.norm(weights) <= WEIGHT


def test_values_too_rare_for_the_first_search_are_found_but_not_those_of_a_few_rows():
    table = {f"c{i}": column([f"word{n}" for n in range(2 + i)], {}) for i in range(16)}
    table["c0"] = column(["usual", "common"], {"rare": 230, "secret": 5})
    table["code"] = column(["1170", "4481", "7861", "8191", "9473"], {"6672": 230, "333": 5})
    table["name"] = [f"name{i}" for i in range(ROWS)]  # it must not dilute the rows
    drawn, result = synthesize_text(table, epsilon=1, mechanism="independent")
    first, second = (s for s in result.ledger.steps if s.name.endswith(" values") and s.threshold)
    assert second.threshold / WEIGHT < 150 < 350 < first.threshold
    assert "rare" in result.model.descriptor.columns[0].values
    assert "6672" in result.model.descriptor.columns[16].labels()
    assert not {"secret", "333"} & {*drawn["c0"], *drawn["code"]}


def test_a_table_whose_first_search_misses_next_to_nothing_has_no_second():
    _, result = synthesize_text({"c": column(["x", "yy"], {})}, epsilon=30)
    assert "search" not in {step.stage for step in result.ledger.steps}
