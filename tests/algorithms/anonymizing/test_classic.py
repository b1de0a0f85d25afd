import json
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.classic_stream import ClassicStream
from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.algorithms.anonymizing.settings import Classic
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.feeds import Arrival
from dpbeam.local.secret_order import in_secret_order
from dpbeam.privacy.randomness import Key

JOBS = {"nurse": ["health"], "doctor": ["health"], "clerk": ["office"], "typist": ["office"]}
COVERS = {"*": {*JOBS, "poet"}, "health": {"nurse", "doctor"}, "office": {"clerk", "typist"}}
STORED = Path(__file__).parents[2] / "stored" / "stream_state_v1.json"
KEY = Key.draw(0)


def made_up(rows, seed=0, people=1_000, flood=0.0, values=5, blanks=0.0):
    rng = np.random.default_rng(seed)
    who = np.where(rng.random(rows) < flood, 0, rng.integers(0, people, rows))
    return pa.record_batch(
        {
            "row": np.arange(rows),
            "who": pa.array(who, mask=rng.random(rows) < blanks / 2),
            "age": pa.array(rng.integers(18, 90, rows), mask=rng.random(rows) < blanks),
            "pay": rng.lognormal(3, 1, rows).round(2),
            "town": pa.array(list("abcde")).take(rng.integers(0, 5, rows)),
            "job": pa.array([*JOBS, "poet"]).take(rng.integers(0, 5, rows)),
            "ill": pa.array(rng.integers(0, values, rows), mask=rng.random(rows) < blanks),
        }
    )


def plan_for(columns=("age", "pay"), schema=None, **method):
    hierarchies = {"job": JOBS} if "job" in columns else None
    roles = Roles.of(columns, "ill", "who", ["row"], schema, hierarchies)
    roles = roles.bound(Header.of(made_up(0).schema))
    return ClassicPlan(roles=roles, method=Classic(**method)).settled()


def rows_of(batches):
    return [row for batch in batches for row in batch.to_pylist()]


def run(plan, batch):
    stream = ClassicStream(plan, KEY)
    return rows_of([*stream.add(batch), *stream.flush()]), stream.measures


@st.composite
def cases(draw, rows=150):
    k, diversity = draw(st.integers(1, 6)), draw(st.integers(1, 4))
    plan = plan_for(
        draw(st.lists(st.sampled_from(["age", "pay", "town", "job"]), min_size=1, unique=True)),
        k=k,
        l=diversity,
        max_delay=max(k, diversity) + draw(st.sampled_from([0, 1, 5, 40])),
        beta=draw(st.sampled_from([1, 3, 20])),
        mu=draw(st.integers(1, 5)),
        noise=draw(st.booleans()),
        big_beta=draw(st.sampled_from([1, 1, 0.5, 0])),
        many_groups=draw(st.booleans()),
    )
    batch = made_up(
        draw(st.integers(0, rows)),
        seed=draw(st.integers(0, 99)),
        people=draw(st.sampled_from([1_000, 8, 3])),
        flood=draw(st.sampled_from([0, 0.5, 0.9])),
        values=draw(st.sampled_from([20, 4, 2])),
        blanks=draw(st.sampled_from([0, 0.2])),
    )
    return plan, batch


def check_groups(plan, batch, published):
    """From the output alone, as the processor would see it."""
    source, groups, method = batch.to_pylist(), defaultdict(list), plan.method
    for row in published:
        groups[tuple(row.values())[:-2]].append(source[row["row"]])
        assert row["ill"] == source[row["row"]]["ill"]
    for members in groups.values():
        assert len({member["who"] for member in members} - {None}) >= method.k
        assert method.l == 1 or len({member["ill"] for member in members} - {None}) >= method.l
    people = [who for members in groups.values() for who in {m["who"] for m in members}]
    assert method.many_groups or len(people) == len(set(people))


@given(cases(), st.sets(st.integers(0, 150), max_size=3))
def test_every_group_is_a_crowd_and_every_row_is_accounted_for(case, pauses):
    """Also when the stream goes quiet, or a row is forced out."""
    plan, batch = case
    stream, published, cuts = ClassicStream(plan, KEY), [], [0, *sorted(pauses), 150]
    for step, (start, stop) in enumerate(pairwise(cuts)):
        published += rows_of(stream.add(batch[start:stop], now=step))
        published += rows_of(stream.expire(step - 1) if stop % 2 else stream.cycle())
        check_groups(plan, batch, published)
    published += rows_of(stream.flush())
    check_groups(plan, batch, published)
    m = stream.measures
    assert len({row["row"] for row in published}) == len(published) == m.published
    assert m.rows == len(batch) == m.published + m.sampled_out + m.suppressed + m.malformed
    assert (m.malformed, m.waiting) == (batch["who"].null_count, 0)


@given(cases(45))
def test_no_row_waits_past_the_delay_however_the_stream_is_cut_or_restored(case):
    plan, batch = case
    stream, published, entered, place = ClassicStream(plan, KEY), [], 0, {}
    who, assignments = batch["who"].to_pylist(), []
    for row in range(len(batch)):
        place[row], before, known = entered, stream.measures, stream.people_published
        left = rows_of(stream.add(batch[row : row + 1]))
        assignments.append(stream.assignments_json(known))
        measures = stream.measures
        dropped = measures.malformed + measures.sampled_out > before.malformed + before.sampled_out
        rejoins = plan.one_group and who[row] in {who[r["row"]] for r in published}
        entered += not (dropped or rejoins)
        assert all(entered - 1 - place[r["row"]] <= plan.method.max_delay for r in left)
        assert measures.waiting <= plan.method.max_delay
        published += left
        if row % 17 in (3, 11):
            stream = ClassicStream.from_json(stream.to_json(), plan, KEY, assignments=assignments)
    left = rows_of(stream.flush())
    assert all(entered - place[r["row"]] <= plan.method.max_delay for r in left)
    whole, measures = run(plan, batch)
    assert published + left == whole
    assert vars(stream.measures) == pytest.approx(vars(measures))


def run_stored(plan, batch, step=1_000, **more):
    plan = replace(plan, stored=True)
    stream, pieces = (
        ClassicStream(plan, KEY),
        (batch[n : n + step] for n in range(0, len(batch), step)),
    )
    shuffled = in_secret_order(map(Arrival, pieces), plan, KEY, **more)
    published = [row for a in shuffled if a.batch for row in rows_of(stream.add(a.batch))]
    return published + rows_of(stream.flush()), stream.measures


@given(cases())
def test_a_stored_table_gives_crowds_however_it_is_cut_or_spilled(case):
    published, m = run_stored(*case)
    check_groups(*case, published)
    assert m.rows == len(case[1]) == len(published) + m.sampled_out + m.suppressed + m.malformed
    assert not m.outside_group
    assert run_stored(*case, step=40, memory_bytes=1)[0] == published


def visits(people=300, times=4):
    """Each person's rows are alike."""
    batch = made_up(people, values=20).set_column(1, "who", np.arange(people))
    batch = batch.take(np.random.default_rng(0).permutation(np.arange(people).repeat(times)))
    return batch.set_column(0, "row", np.arange(len(batch)))


@pytest.mark.parametrize("how", [run, run_stored])
def test_people_who_stay_the_same_keep_their_rows_in_one_group(how):
    plan, batch = plan_for(["age", "pay", "town"], l=3, max_delay=30), visits()
    published, measures = how(plan, batch)
    check_groups(plan, batch, published)
    assert len(published) > 0.97 * len(batch) and not measures.outside_group


def test_a_later_row_outside_its_persons_group_is_suppressed_unless_many_groups_are_allowed():
    batch = made_up(1_000, people=50)
    one, many = (run(plan_for(many_groups=allowed), batch)[1] for allowed in (False, True))
    assert one.suppressed >= one.outside_group > 200 and many.published > 980
    assert "several groups" in plan_for(many_groups=True).ledger().warnings[0]


@given(cases(), st.sampled_from([run, run_stored]))
def test_without_noise_a_generalisation_covers_its_row_and_its_sample(case, how):
    plan, batch = case
    plan = plan_for(plan.roles.quasi_identifiers, **vars(plan.method) | {"noise": False})
    source = batch.to_pylist()
    for row in how(plan, batch)[0]:
        for name in plan.roles.quasi_identifiers:
            low, high = row[f"min{name}"], row[f"max{name}"]
            for value in (source[row["row"]][name], row[f"spc{name}"]):
                if name == "town":
                    assert low == high and value in low.split("|")
                elif name == "job":
                    assert low == high == row["spcjob"]
                    assert source[row["row"]]["job"] in COVERS.get(low, {low})
                else:
                    assert low is high is None or low <= value <= high


def test_one_person_alone_publishes_nothing():
    published, measures = run(plan_for(), made_up(500, flood=1))
    assert (published, measures.suppressed, measures.share_suppressed) == ([], 500, 1)


def test_nearly_every_row_leaves_and_a_longer_delay_loses_less():
    short, long = (
        run(plan_for(max_delay=d, beta=d // 2), made_up(2_000, people=10**9))[1] for d in (10, 100)
    )
    assert min(short.published, long.published) >= 1_970
    assert long.information_loss < 0.6 * short.information_loss
    assert (short.max_delay, long.max_delay) == (10, 100)


def test_a_large_cluster_is_split():
    published, measures = run(
        plan_for(["pay"], beta=1, max_delay=200, noise=False), made_up(200, people=10**9)
    )
    assert measures.groups >= 200 / 10
    ranges = sorted({(row["minpay"], row["maxpay"]) for row in published})
    assert all(a[1] <= b[0] for a, b in pairwise(ranges))


def test_rows_of_a_group_leave_in_random_order():
    published, _ = run(plan_for(["pay"], k=50, max_delay=50), made_up(50, people=10**9))
    assert abs(np.corrcoef([row["row"] for row in published], np.arange(50))[0, 1]) < 0.6


@pytest.mark.parametrize("declared", [True, False])
def test_noise_is_laplace_at_range_over_phi(declared):
    rows = 20_000
    batch = made_up(rows).set_column(3, "pay", [0.01, 1_000.01, *[500.25] * (rows - 2)])
    schema = (
        {"columns": {"pay": {"type": "float", "min": -500, "max": 1_500}}} if declared else None
    )
    published, _ = run(
        plan_for(["pay"], schema, k=1, max_delay=2, beta=3, phi=50, many_groups=True), batch
    )
    noise = np.array([row["spcpay"] for row in published if row["row"] > 1]) - 500.25
    scale = (2_000 if declared else 1_000) / 50
    assert np.abs(noise).mean() == pytest.approx(scale, rel=0.05)
    assert noise.std() == pytest.approx(scale * 2**0.5, rel=0.06)
    assert abs(noise.mean()) < 0.06 * scale
    # The original rounds the noise, so that every value would still end in .25.
    assert len(np.unique(np.rint(noise * 100) % 100)) == 100


def test_sampling_keeps_its_share_and_is_off_without_noise():
    batch = made_up(10_000)
    assert run(plan_for(big_beta=0.3), batch)[1].sampled_out == pytest.approx(7_000, abs=250)
    assert run(plan_for(big_beta=0.3, noise=False), batch[:100])[1].sampled_out == 0


def test_the_state_stays_small_on_a_stream_of_new_people_and_words():
    stream, sizes = ClassicStream(plan_for(["pay", "town"]), KEY), []
    for step in range(6):
        batch = made_up(1_500, step, people=10**9)
        list(stream.add(batch.set_column(4, "town", batch["who"].cast(pa.string())), now=step))
        sizes.append(len(stream.to_json()))
    assert max(sizes) < 1.3 * sizes[0] < 20_000


def test_only_rows_that_are_due_by_the_clock_must_leave():
    stream, batch = (
        ClassicStream(plan_for(max_delay=1_000, beta=50), KEY),
        made_up(300, people=10**9),
    )
    assert not [*stream.add(batch[:20], now=1), *stream.add(batch[20:], now=9), *stream.expire(0)]
    left = {row["row"] for row in rows_of(stream.expire(5))}
    assert len(left & set(range(20))) + stream.measures.suppressed == 20
    assert stream.measures.waiting > 50
    assert stream.waiting_since() == 9


def stored_plan():
    return plan_for(["age", "town", "job"], k=3, l=2)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_state_carries_on(version):
    text = STORED.with_name(f"stream_state_v{version}.json").read_text()
    stream = ClassicStream.from_json(text, stored_plan(), KEY)
    before = stream.measures
    assert before.rows == 30 and before.waiting
    left = rows_of([*stream.add(made_up(60)[30:]), *stream.flush()])
    assert sum(row["row"] < 30 for row in left) == before.waiting
    assert stream.measures.rows == 60
    assert all(row["ill"] == made_up(60)["ill"][row["row"]].as_py() for row in left)


def test_rows_of_one_person_that_wait_in_a_version_1_state_leave_in_one_group():
    fields = json.loads(STORED.read_text())
    points = [point for _, own in fields["castle"]["open"] for point in own]
    points[-1][1] = points[0][1]
    stream = ClassicStream.from_json(json.dumps(fields), stored_plan(), KEY)
    left = rows_of([*stream.add(made_up(60)[30:]), *stream.flush()])
    own = [tuple(r.values())[:-2] for r in left if r["row"] in (points[0][0], points[-1][0])]
    assert len(own) == 2 and own[0] == own[1]


def test_a_state_that_lacks_its_people_is_refused():
    stream = ClassicStream(plan_for(), KEY)
    list(stream.add(made_up(50)))
    with pytest.raises(UserError, match="damaged"):
        ClassicStream.from_json(stream.to_json(), plan_for(), KEY)


def test_a_state_from_other_settings_or_a_later_version_is_refused():
    with pytest.raises(UserError, match="other settings"):
        ClassicStream.from_json(STORED.read_text(), plan_for(k=4), KEY)
    later = json.dumps(json.loads(STORED.read_text()) | {"version": 3})
    with pytest.raises(UserError, match="Upgrade"):
        ClassicStream.from_json(later, stored_plan(), KEY)


@pytest.mark.parametrize("damage", [{"choices": "many"}, {"arrivals": [[1.0]]}, {"counts": {}}])
def test_a_state_with_a_wrong_or_absent_field_is_refused(damage):
    with pytest.raises(UserError, match="damaged"):
        text = json.dumps(json.loads(STORED.read_text()) | damage)
        ClassicStream.from_json(text, stored_plan(), KEY)


def test_a_state_is_restored_while_a_column_has_only_been_blank():
    plan, batch = plan_for(many_groups=True), made_up(60)
    batch = batch.set_column(2, "age", pa.nulls(60, pa.int64()))
    first = rows_of((stream := ClassicStream(plan, KEY)).add(batch[:30]))
    stream = ClassicStream.from_json(stream.to_json(), plan, KEY)
    assert first + rows_of([*stream.add(batch[30:]), *stream.flush()]) == run(plan, batch)[0]
