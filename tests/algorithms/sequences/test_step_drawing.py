"""The fast ways of drawing, against each term weighed alone on the contexts that are counted."""

from dataclasses import replace

import numpy as np
import pytest

from dpbeam.algorithms.sequences import drawing
from dpbeam.algorithms.sequences.fitting import _mattering
from dpbeam.algorithms.sequences.model import Variable
from dpbeam.algorithms.sequences.planning import time_steps
from dpbeam.algorithms.sequences.updates import Aim, normalised, updated
from dpbeam.descriptors.sequences.histories import NONE, Histories
from dpbeam.descriptors.sequences.states import LEVELS, STAYS, Chain, States
from dpbeam.descriptors.sequences.terms import Pull, Repeat, Table
from dpbeam.descriptors.sequences.timeline import Timeline

EACH, SCORES = np.arange(5), np.array([-1, -0.25, 0.5, 2])
SHARES = np.array([0.1, 0.3, 0.3, 0.2, 0.1], np.float32)


def at_random(terms, rng):
    return tuple(replace(term, logs=rng.random(term.logs.shape)) for term in terms)


@pytest.mark.parametrize("people", [3, 2_000])
def test_a_chain_is_drawn_by_its_terms(people, monkeypatch):
    rng, seen, choose = np.random.default_rng(0), [], drawing.choose
    histories = Histories(rng.integers(1, 12, people))
    given = {name: rng.integers(5, size=histories.rows) for name in "ab"}
    tables = (Table.flat(name, EACH, EACH // 2) for name in (*given, "previous", "before", "after"))
    repeats = (
        Repeat.flat(n, np.arange(STAYS)) for n in ("stay", "run", "earlier", "far", "carried")
    )
    centres = {"previous": SCORES, "level": LEVELS}
    pulls = (Pull(name, np.zeros(1), own, SCORES, SHARES) for name, own in centres.items())
    terms = at_random([*tables, *repeats, *pulls], rng)
    chain = Chain(
        histories,
        *histories.gap_classes(rng.random(histories.rows).cumsum(), [0.5]),
        np.zeros(histories.rows, np.int16),
        np.column_stack([np.append(SCORES, 0), EACH < 4]),
        rng.integers(NONE, 5, histories.rows),
    )
    monkeypatch.setattr(drawing, "_CHUNK_CELLS", 3_000)
    monkeypatch.setattr(drawing, "choose", lambda own, rng: seen.append(own) or choose(own, rng))
    drawing.draw_chain(chain, terms[:2], terms, given, SHARES, rng)

    rows = np.concatenate(histories.steps)
    assert sorted(rows) == histories.later.tolist()
    contexts = chain.contexts(rows, terms) | {name: own[rows] for name, own in given.items()}
    wanted = drawing.weighed(terms, contexts, np.tile(SHARES, (len(rows), 1)))
    np.testing.assert_allclose(np.concatenate(seen)[people:], wanted, rtol=1e-4)


@pytest.mark.parametrize("least_gap", [0, 1])
def test_a_short_timeline_is_looked_up_as_it_would_be_worked_out(least_gap):
    rng, line = np.random.default_rng(0), Timeline("t", np.zeros(1), 1.0, 10, np.arange(10))
    histories, later = Histories(rng.integers(1, 9, 500)), time_steps(line, 100).later
    model = drawing.TimeModel(
        line, least_gap, (), at_random(later, rng), rng.random(10), np.ones(0)
    )
    rows, ticks = histories.later, histories.places + histories.owners % 3
    starts, ends, chances = model.later_room(histories, rows, ticks)
    drawing.weighed(model.later, line.contexts(histories, rows, ticks), chances)
    for own, wanted in zip(
        model._rooms(histories)(rows, ticks), (starts, ends, chances), strict=True
    ):
        np.testing.assert_allclose(own, wanted, rtol=1e-5)


@pytest.mark.parametrize("rows", [50, 50_000])
def test_states_are_chosen_by_their_chances(rows):
    rng, chances = np.random.default_rng(0), np.tile(np.float32([0, 1, 0, 3, 0]), (rows, 1))
    states = np.concatenate([drawing.choose(chances, rng) for _ in range(50_000 // rows)])
    assert set(states) == {1, 3} and (states == 1).mean() == pytest.approx(0.25, abs=0.01)


def test_a_step_that_is_only_rare_does_not_become_a_rule():
    term = Repeat.flat("stay", np.zeros(1, int))
    contexts = {"stay": np.zeros(9, int), "stay of": np.zeros(9, int)}
    aim = Aim(np.array([0.0, 1e6]), np.ones(2))
    for _ in range(100):
        chances = normalised(np.tile(SHARES, (9, 1)))
        term = updated(term, chances, contexts, np.ones(9, np.float32), aim)
    assert term.logs[0, 0] < -10 and not term.bars


def test_of_two_terms_that_each_hold_a_state_one_is_kept():
    states = States("x", EACH, EACH, SHARES, np.zeros(0), np.zeros(5))
    holding = [Table("previous", 12 * np.eye(5), EACH, EACH) for _ in range(2)]
    terms = [*holding, Table.flat("previous", EACH, EACH)]
    kept = _mattering(Variable(states, {}, (), later=tuple(terms)), terms, {"previous": EACH})
    assert len(kept) == 1 and kept[0] is holding[0]
