"""Tables for tests, and shortcuts to read and synthesize them."""

import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from dpbeam.formats.files import LocalFiles
from dpbeam.formats.options import ReadOptions, WriteOptions
from dpbeam.formats.sink import Sink
from dpbeam.formats.source import Source
from dpbeam.local.synthesis import synthesize
from dpbeam.privacy.randomness import Key


def people(rows=4_000, seed=0):
    """Pay follows job and age, and only some jobs have a start date."""
    rng = np.random.default_rng(seed)
    job = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    age = rng.integers(18, 80, rows)
    return pa.table(
        {
            "age": age,
            "job": pa.array(["clerk", "nurse, night", 'the "boss"', "none"]).take(job),
            "pay": np.round(rng.lognormal(3 + job / 2 + age / 100, 0.3), 2),
            "since": pa.array(
                (15_000 + rng.integers(0, 3_000, rows)).astype("M8[D]"), mask=job == 3
            ),
            "member": rng.random(rows) < np.where(job == 1, 0.9, 0.2),
        }
    )


def write_people(path, rows=4_000):
    pyarrow.csv.write_csv(people(rows), path)
    return path


def open_source(path, **options):
    return Source.open(LocalFiles(), str(path), ReadOptions(**options))


def read(path, **options):
    source = open_source(path, **options)
    names = source.header.select().names
    batches = list(source.batches(names))
    if not batches:
        return {name: [] for name in names}
    return {n: [cell for batch in batches for cell in batch[n].to_pylist()] for n in names}


def write(table, path, like=None, **options):
    sink = Sink.open(LocalFiles(), str(path), WriteOptions(**{"overwrite": True, **options}), like)
    sink.commit([sink.write_part(batch) for batch in table.to_batches()], None)
    sink.destination.discard()
    return path


def read_csv(path, **dialect):
    """By the standard library, as a user's program would."""
    with open(path, newline="", encoding="utf-8") as file:
        names, *rows = csv.reader(file, **dialect)
    return {name: [row[place] for row in rows] for place, name in enumerate(names)}


def synthesize_text(columns, epsilon=30, seed=1, **settings):
    """As from one CSV to another, without the files. Returns the columns and the result."""
    import pandas as pd

    frame = pd.DataFrame(
        {name: pd.Series(list(cells), dtype=object) for name, cells in columns.items()}
    )
    result = synthesize(
        frame, epsilon=epsilon, seed=seed, **{"mechanism": "mst", "force": True, **settings}
    )
    table = result.model._sampler.table(settings.get("rows"), Key.draw(seed), as_text=True)
    return {
        name: [cell or "" for cell in cells] for name, cells in table.to_pydict().items()
    }, result


def share(cells, wanted):
    return np.mean([cell == wanted for cell in cells])


def visits(patients=3_000, seed=0):
    """Several rows a patient. Sex and birth year never change, and each has a usual clinic.

    Those with many visits are mostly on the chronic plan, and only women see a midwife.
    """
    rng = np.random.default_rng(seed)
    chronic, woman = rng.random(patients) < 0.2, rng.random(patients) < 0.5
    owner = np.repeat(np.arange(patients), np.where(chronic, 20, 1) + rng.integers(0, 6, patients))
    rows, usual = len(owner), rng.integers(8, size=patients)
    seen = np.where(woman[owner] & (rng.random(rows) < 0.4), 2, rng.integers(2, size=rows))
    table = pa.table(
        {
            "patient": pa.array([f"p{i}" for i in range(patients)]).take(owner),
            "sex": pa.array(["M", "F"]).take(woman[owner].astype(int)),
            "born": rng.integers(1930, 2010, patients)[owner],
            "plan": pa.array(["basic", "chronic"]).take(chronic[owner].astype(int)),
            "clinic": pa.array(list("ABCDEFGH")).take(
                np.where(rng.random(rows) < 0.7, usual[owner], rng.integers(8, size=rows))
            ),
            "seen_by": pa.array(["doctor", "nurse", "midwife"]).take(seen),
            "cost": np.round(rng.lognormal(3 + chronic[owner], 0.3), 2),
        }
    )
    return table.take(rng.permutation(rows))


def wages(rows=20_000):
    """A skewed wage that rises with each of four other columns, which are tied to each other."""
    rng = np.random.default_rng(0)
    age, region = rng.integers(18, 65, rows), rng.choice(["east", "north", "south"], rows)
    school = (
        (12 + (region == "north") - (age - 40) / 20 + rng.normal(0, 2.5, rows)).round().clip(5, 20)
    )
    union = rng.random(rows) < 0.1 + age / 200 + (school < 12) / 10
    level = 0.012 * age + 0.08 * school + 0.15 * union + 0.1 * (region == "south")
    wage = np.exp(1.4 + level + rng.normal(0, 0.55, rows)).round(2)
    columns = {"wage": wage, "age": age, "school": school.astype(int), "region": region}
    return pd.DataFrame(columns | {"union": np.where(union, "yes", "no")})


def panel(people=5_000, seed=0):
    """Waves with uneven gaps, in any order. Ages advance, pay has a lasting level, nobody is single
    again, and the dead are not seen again."""
    rng, waves = np.random.default_rng(seed), np.array([2001, 2002, 2003, 2005, 2008, 2009, 2012])
    shape = people, len(waves)
    level, drift = rng.normal(size=(people, 1)), rng.normal(size=shape)
    married, dead = (
        rng.random(shape).cumsum(axis=1) > rng.uniform(0, n, (people, 1)) for n in (5, 9)
    )
    is_seen = (rng.random(shape) < 0.75) & (dead.cumsum(axis=1) < 2)
    columns = {
        "person": np.arange(people)[:, None],
        "year": waves,
        "sex": rng.choice(["F", "M"], (people, 1)),
        "age": rng.integers(18, 70, (people, 1)) + waves - waves[0],
        "pay": np.where(
            rng.random(shape) < 0.1, np.nan, 900 * np.exp(0.4 * level + 0.3 * drift)
        ).round(),
        "status": np.where(dead, "dead", np.where(married, "married", "single")),
    }
    rows = pd.DataFrame(
        {name: np.broadcast_to(own, shape)[is_seen] for name, own in columns.items()}
    )
    return rows.sample(frac=1, random_state=seed, ignore_index=True)


def _to(table, *columns):
    return {"columns": list(columns), "table": table}


HOSPITAL = {
    "tables": {
        "patients": {"key": ["patient"], "references": [_to("wards", "home_ward")]},
        "wards": {"key": ["ward"], "public": True},
        "drugs": {"key": ["drug"], "public": True},
        "policies": {"key": ["patient"], "references": [_to("patients", "patient")]},
        "cards": {"key": ["patient", "card"], "references": [_to("patients", "patient")]},
        "stays": {
            "key": ["stay"],
            "references": [_to("patients", "patient"), _to("cards", "patient", "card")],
        },
        "doses": {
            "key": ["stay", "drug"],
            "references": [_to("stays", "stay"), _to("drugs", "drug")],
        },
    }
}


def hospital(patients=6_000, seed=0):
    """pandas tables with every shape of key, and ties that a test can name."""
    rng = np.random.default_rng(seed)
    ids, is_old = 500_000 + 7 * np.arange(patients), rng.random(patients) < 0.4
    joined = pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(900, size=patients), "D")
    wards = pd.Series(
        np.array(["NA", "B", "C"])[2 * is_old * rng.integers(2, size=patients) + ~is_old]
    )
    insured, sizes = np.flatnonzero(rng.random(patients) < 0.7), rng.integers(3, size=patients)
    plans, holders = rng.random(patients) < 0.5, np.repeat(np.arange(patients), sizes)
    stayers = np.repeat(np.arange(patients), rng.poisson(np.where(is_old, 2.5, 0.6)))
    units, diets = rng.integers(2, size=len(stayers)), rng.integers(4, size=patients)
    counts = rng.integers(4, size=len(stayers))
    dosed = np.repeat(np.arange(len(stayers)), counts)
    places = np.arange(len(dosed)) - np.repeat(np.cumsum(counts) - counts, counts)
    drugs = 6 * units[dosed] + (rng.integers(6, size=len(stayers))[dosed] + places) % 6
    cards = pd.Series(rng.integers(sizes[stayers].clip(1)) + 1, dtype="Int8")
    columns = {
        "patients": {
            "patient": ids,
            "age": np.where(is_old, 60, 20) + rng.integers(30, size=patients),
            "joined": joined,
            "home_ward": wards.where(rng.random(patients) < 0.8),
            "cards_held": sizes,
        },
        "wards": {"ward": ["NA", "B", "C"], "floor": [1, 2, 3]},
        "drugs": {
            "drug": 100 + np.arange(12),
            "unit": ["heart"] * 6 + ["lung"] * 6,
            "form": ["pill", "drip"] * 6,
        },
        "policies": {"patient": ids[insured], "plan": np.where(plans[insured], "gold", "plain")},
        "cards": {
            "patient": ids[holders],
            "card": (
                np.arange(len(holders)) - np.repeat(np.cumsum(sizes) - sizes, sizes) + 1
            ).astype("int8"),
            "colour": np.where(plans[holders], "yellow", "grey"),
        },
        "stays": {
            "stay": [f"S{n:06}" for n in range(len(stayers))],
            "patient": ids[stayers],
            "card": cards.where(sizes[stayers] > 0),
            "start": joined[stayers] + pd.to_timedelta(rng.integers(40, size=len(stayers)), "D"),
            "unit": np.array(["heart", "lung"])[units],
            "diet": np.array(list("abcd"))[diets[stayers]],
        },
        "doses": {
            "stay": [f"S{n:06}" for n in dosed],
            "drug": 100 + drugs,
            "size": np.where(is_old[stayers[dosed]], "half", "full"),
            "route": np.where(drugs % 2, "vein", "mouth"),
        },
    }
    return {name: pd.DataFrame(own) for name, own in columns.items()}
