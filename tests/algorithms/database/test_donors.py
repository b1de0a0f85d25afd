import numpy as np
import pytest

from dpbeam.algorithms.database.donors import Aim, Choice, Classes, Pool, Slots

ROWS = 20_000
TWO = np.arange(2)
AGE, SIZE, WARD = (Classes(name, TWO) for name in ("age", "size", "ward"))


def choice_of(donors, slots, seed):
    pool = Pool(np.ones(ROWS), donors.__getitem__)
    return Choice(pool, Slots(np.arange(ROWS), slots.__getitem__), np.random.default_rng(seed))


def tied(given, table):
    return Aim([(given, np.array(table, float))], lambda shares: shares, None)


def test_a_tie_is_met_and_the_donors_own_shares_stay():
    rng = np.random.default_rng(0)
    donors, slots = ({name: rng.integers(2, size=ROWS)} for name in ("size", "ward"))
    step = choice_of(donors, slots, 1).fit(SIZE, tied(WARD, [[9, 1], [1, 9]]), [], np.arange(ROWS))
    (choice := choice_of(donors, slots, 2)).take([step])
    sizes = donors["size"][choice.donors()]
    assert (sizes == slots["ward"]).mean() == pytest.approx(0.9, abs=0.01)
    assert sizes.mean() == pytest.approx(donors["size"].mean(), abs=0.01)


@pytest.mark.parametrize("in_trial", [0, 1])
def test_a_rare_donor_stays_rare_where_noisy_ties_conflict(in_trial):
    """The young are in one ward and never large, but that ward's noisy count of the large is 50."""
    ages = np.arange(ROWS) % 2
    slots, counted = {"ward": ages}, np.arange(ROWS)

    def donors(strays):
        sizes = ages * (np.arange(ROWS) < 400)
        sizes[: 2 * strays : 2] = 1
        return {"age": ages, "size": sizes}

    trial = choice_of(donors(in_trial), slots, 0)
    steps = [trial.fit(AGE, tied(WARD, [[1, 0], [0, 1]]), [], counted)]
    steps.append(trial.fit(SIZE, tied(WARD, [[9_950, 50], [9_850, 150]]), [AGE], counted))
    (choice := choice_of(later := donors(3), slots, 1)).take(steps)
    assert later["size"][choice.donors()].mean() < 0.02
