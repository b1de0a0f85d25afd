import numpy as np

from dpbeam.privacy.statistics.value_counts import WEIGHT
from tests.made_up import synthesize_text

ROWS = 30_000


def column(values, rare):
    """`rare` maps texts to their rows. The other rows are shared by `values`."""
    rng = np.random.default_rng(len(values))
    cells = [text for text, rows in rare.items() for _ in range(rows)]
    return rng.permutation([*cells, *rng.choice(values, ROWS - len(cells))]).tolist()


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
