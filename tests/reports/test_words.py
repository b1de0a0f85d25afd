import math

import pytest

from dpbeam.reports import words


@pytest.mark.parametrize("epsilon", [0.001, 0.05, 0.2, 1, 3, 10])
def test_the_odds_are_never_rounded_down(epsilon):
    assert 0 <= float(words.odds(epsilon).replace(",", "")) - math.exp(epsilon) < 0.01


def test_the_shares_that_are_shown_add_up():
    shown = words.with_unused({"cells": 0.3, "histograms at ε = 2": 0.5})
    assert sum(shown.values()) == pytest.approx(1)
    assert [words.stage_in_words(stage) for stage in shown][1:] == [
        "counting the combinations at ε = 2",
        "not used, though the guarantee counts it",
    ]
    assert words.with_unused({"cells": 0.999}) == {"cells": 0.999}
    assert words.with_unused({}) == {}


def test_many_warnings_of_one_kind_do_not_bury_another():
    many = [f"About {n * 500:,} cells of {f'c{n}'!r} lie above its range." for n in range(1, 151)]
    other = "The id in 'a' seems to repeat."
    shown = list(words.folded([*many[:70], other, *many[70:]]))
    assert shown == [*many[:3], "147 more warnings like that are in the ledger.", other]
    assert list(words.folded(many[:4])) == many[:4]
