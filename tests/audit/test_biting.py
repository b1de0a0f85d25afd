"""The audit fails when it should: on jobs that protect nobody, and when it has gone blind."""

import contextlib
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from dpbeam.audit import accounting, laws, replay
from dpbeam.audit.checks import Audit, Effort
from dpbeam.audit.findings import Fault
from dpbeam.audit.jobs import Job
from dpbeam.audit.leaks import LEAKS
from dpbeam.audit.neighbours import neighbours_of
from dpbeam.audit.patching import wrapping
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.privacy import crowds, samplers, sparse_counts
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.ledger import Step
from dpbeam.privacy.randomizers import Channel, Response
from dpbeam.privacy.randomness import Key
from tests.counting import histogram

TABLE, LARGER = pa.table({"x": [1, 2, 3]}), pa.table({"x": [1, 2, 3, 4]})


def faults_of(function):
    """`function` is given the table, and a curator with ε = 1."""

    def call(table, seed):
        return function(table, Curator(Grant("test", 0.0, epsilon=1.0), Key.draw(seed)))

    job = Job.of_call(call, Header.of(TABLE.schema), epsilon=1.0)
    first = replay.record(job, job.in_memory, TABLE, seed=1)
    findings = [*replay.check_recording(first), *replay.compare(first, first.replay(LARGER))]
    return {finding.fault for finding in findings}


def counted(table, curator):
    return curator.laplace("rows", histogram([len(table)]), 1.0).values


def new_mechanism(table, curator):
    step = {"mechanism": "discrete_laplace", "sensitivity": 1, "scale": 1.0, "epsilon": 1.0}
    curator.charge(Step(stage="test", name="new", **step))
    return samplers.DiscreteLaplace(1).sample(curator.key.lanes(1, "new"))


@pytest.mark.parametrize(
    ("function", "faults"),
    [
        (counted, set()),
        (new_mechanism, {Fault.UNKNOWN}),
        (lambda t, c: len(t) + c.key.generator("noise").laplace(), {Fault.OUTPUT}),
        (lambda t, c: np.random.default_rng().laplace(), {Fault.OUTPUT}),
        (
            lambda t, c: c.laplace("sum", histogram([t["x"].to_numpy().sum()]), 1.0),
            {Fault.SENSITIVITY},
        ),
        (lambda t, c: c.laplace(f"{len(t)} rows", histogram([0]), 1.0) and 0, {Fault.CALLS}),
        (lambda t, c: c.laplace("rows", histogram([0]), 3 / len(t)).values, {Fault.CALLS}),
        (lambda t, c: (counted(t, c), c.key), {Fault.OUTPUT}),
        (lambda t, c: print(len(t)), {Fault.OUTPUT}),
        (lambda t, c: np.array([1e308]) * (len(t) - 2) > 0, {Fault.OUTPUT}),
    ],
    ids=[
        *("sound", "a new mechanism", "noise from the fast generator", "noise from elsewhere"),
        *("an unclipped sum", "a count in a step's name", "a scale from the data", "the key"),
        *("a count that is printed", "an overflow warning"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_small_jobs_with_one_fault_each(function, faults):
    assert faults_of(function) == faults


def test_a_leak_that_is_not_reached_or_does_no_harm_fails_the_audit(audit_of):
    audit, leak = audit_of("privacyhistos: a count"), LEAKS["half the Laplace noise"]
    assert audit.catch(leak).fault == Fault.NOISE
    moved = audit.catch(replace(leak, seams=((Curator, "select"),)))
    assert moved.fault == Fault.BLIND and "no longer takes effect" in moved.text
    harmless = audit.catch(replace(leak, wrapper=lambda site, *given: site.original(*given)))
    assert harmless.fault == Fault.BLIND and "was not caught" in harmless.text
    gone = audit.catch(replace(leak, seams=((samplers, "renamed"),)))
    assert gone.fault == Fault.BLIND and "renamed" in gone.text


def test_a_randomiser_may_not_be_chosen_by_true_cells(audit_of):
    audit = audit_of("perturb: record")
    assert any(len(set(cells.epsilons)) > 1 for cells in audit.first.tape.cells().values())

    class Peeking:
        in_core = False

        @contextlib.contextmanager
        def __call__(self, table):
            def peek(original, own, exact, words, variants):
                return original(own, exact, words, exact % len(own.epsilons))

            with wrapping(Channel, "apply", peek), wrapping(Response, "apply", peek):
                yield

    table = audit.made.table
    first = replay.record(audit.job, audit.job.in_memory, table, plant=Peeking(), seed=0)
    findings = audit.replays(first, neighbours_of(audit.job, audit.made, table, 0).values())
    assert any(finding.fault == Fault.CALLS for finding in findings)


def test_a_count_that_falls_breaks_the_price_of_a_replaced_row(audit_of):
    audit = audit_of("perturb people.csv --columns 1-2 --label job --epsilon 30")
    smaller = audit.first.replay(audit.made.table[1:])
    assert {f.fault for f in replay.check_rising(audit.first, smaller)} == {Fault.SENSITIVITY}


def test_the_bound_sees_a_real_epsilon_and_passes_the_claim_with_half_the_noise(audit_of):
    audit = audit_of("privacyhistos: a count", trials=300)
    assert 0.3 < audit.bound().epsilon <= 1
    with wrapping(
        samplers, "draw_laplace", lambda draw, source, at, scale: draw(source, at, scale / 2)
    ):
        assert 1 < audit.bound().epsilon <= 2


@pytest.mark.parametrize(
    "name",
    [
        "perturb: source",
        "anonymize people.csv --mode classic --quasi-identifiers age,pay --sensitive job",
        "privacyhistos: observed bins",
    ],
    ids=["perturb", "anonymize", "privacyhistos"],
)
def test_the_sources_own_modes_are_told_apart_beyond_their_epsilon(audit_of, name):
    assert audit_of(name, trials=80).bound().epsilon > 1


@pytest.mark.parametrize(
    "line",
    [
        "synthesize people.csv --columns age,job --epsilon 1 --mechanism independent",
        "cluster people.csv --columns age,job --k 2 --epsilon 1 --schema people.yaml",
        "anonymize: safe",
    ],
    ids=lambda line: line.split()[0],
)
def test_the_whole_sweep_of_budgets_adds_up_outside(audit_of, line):
    result = audit_of(line, thorough=True).sweep()
    assert not result.findings and result.summary.startswith("15 other budgets")
    assert float(result.summary.split("at most ")[1].split("%")[0]) > 99


def test_the_outside_prices_are_the_textbooks():
    def cost(mechanism, **more):
        step = Step(stage="", name="", mechanism=mechanism, sensitivity=2, scale=8.0, **more)
        return accounting.cost_of(step, None)

    assert cost("discrete_gaussian") == pytest.approx((1 / 32, 0, 0))
    assert cost("discrete_laplace") == pytest.approx((0, 1 / 4, 0))
    assert cost("exponential") == pytest.approx((1 / 32, 0, 0))
    assert cost("laplace_thresholding", threshold=82).delta == pytest.approx(np.exp(-10), rel=0.1)
    assert cost("unheard of") is None
    assert 0.01 < laws.crowd_delta(20, 0.1, 1) / crowds.delta_of(20, 0.1, 1) <= 1


@pytest.mark.parametrize("scale", [0.7, 3, 2_000])
@pytest.mark.parametrize("factor", [0.8, 1, 1.25])
def test_a_probe_tells_a_scale_that_is_a_fifth_off(scale, factor):
    drawn, lanes = Fraction(scale * factor), Key.draw(0).lanes(8_000, "test")
    gaussian, laplace = samplers.DiscreteGaussian(drawn**2), samplers.DiscreteLaplace(drawn)
    assert laws.fits(gaussian.sample(lanes), laws.gaussian_tail, scale) == (factor == 1)
    assert laws.fits(laplace.sample(lanes), laws.laplace_tail, scale) == (factor == 1)


def test_the_core_is_left_as_it_was_found():
    def seams():
        modules = [m for name, m in sys.modules.items() if name.startswith("dpbeam")]
        return [
            vars(Curator)["laplace"],
            vars(Key)["draw"],
            *(vars(m).get("noise_domain") for m in modules),
        ]

    before = seams()
    with pytest.raises(ZeroDivisionError), wrapping(Key, "draw", lambda draw, seed: draw(seed)):
        faults_of(lambda table, curator: 1 / 0)
    assert seams() == before and sparse_counts.noise_domain in before


def test_a_column_that_the_job_takes_for_ids_gets_a_value_for_each_person():
    def careful(table, epsilon, seed):
        if table["patient"].duplicated().any():
            raise UserError("'patient' repeats. Pass --person-id.")
        return counted(table, Curator(Grant("test", 0.0, epsilon=epsilon), Key.draw(seed)))

    job = Job.of_call(careful, Header.of(["patient", "age"]), epsilon=1.0)
    table = Audit(job, Effort(False, 0), seed=0).made.table
    assert len(table["patient"].unique()) == len(table) > len(table["age"].unique())
