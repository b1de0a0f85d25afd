"""Small surveys: `plan` against real runs, a target on Adult, and the ACS with its dictionary."""

import argparse
import itertools
import json
import tempfile

import numpy as np
import pandas as pd

import dpbeam
from benchmarks.timing import data_folder
from dpbeam.algorithms.discovery.public_partitions import TEXTS
from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.forecast import forecast
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.descriptors.header import Header
from dpbeam.evaluation.files import compare_files
from dpbeam.privacy.randomness import Key

TABLES = {
    "ACS": ("nist_acs/national2019.csv.gz", ","),
    "Adult": ("adult/adult.csv.gz", ","),
    "bank": ("mi_adaptive/bank.csv.gz", ";"),
}


def read(path, separator=","):
    return pd.read_csv(path, sep=separator, dtype=object, keep_default_na=False)


def drawn(frame, **settings):
    model = dpbeam.synthesize(frame, epsilon=1, **settings).model
    return model._sampler.table(None, Key.draw(), as_text=True).to_pandas().astype(object)


def turning_point(outcomes):
    """The count that best parts the values that were kept from those that were not."""
    counts, kept = np.array(sorted(outcomes)).T
    wrong = np.append(0, np.cumsum(kept)) + np.append(np.cumsum(1 - kept[::-1])[::-1], 0)
    around = counts[np.clip(np.argmin(wrong) + np.array([-1, 0]), 0, len(counts) - 1)]
    return float(np.sqrt(around.prod()))


def check_plan(name, frame, mechanism):
    config = SynthesisConfig(epsilon=1, mechanism=mechanism)
    plan = forecast(SynthesisPlan(config, Header.of(list(frame))), len(frame))
    outcomes, errors, data = {True: [], False: []}, [], drawn(frame, mechanism=mechanism)
    for column in frame:
        real, out = frame[column].value_counts(), data[column].value_counts()
        if len(real) <= 50 and out.index.difference(real.index).size <= 1:
            for value, count in real.items():
                outcomes[value in TEXTS].append((count, value in out))
            # Lost rows are spread over the others, which is no error of the noise.
            if real[~real.index.isin(out.index)].sum() < plan.error or "Unknown (rare)" in out:
                errors += (real - out).dropna().abs().tolist()
    column = plan.columns[0]
    pairs = [
        (
            planned,
            turning_point(outcomes[easy]) if len({k for _, k in outcomes[easy]}) > 1 else np.nan,
        )
        for easy, planned in ((False, column.smallest), (True, column.smallest_guessable))
    ]
    figures = " | ".join(f"{a:.0f}, {b:.0f}" for a, b in (*pairs, (plan.error, np.mean(errors))))
    print(f"{name}, {len(frame):,} rows, {mechanism} | {figures}", flush=True)


def distance(real, data, columns):
    shares = (frame.groupby(list(columns)).size() / len(frame) for frame in (real, data))
    return next(shares).sub(next(shares), fill_value=0).abs().sum() / 2


def target(data, runs):
    real = read(data / "adult/adult_coded.csv.gz")
    domain = json.loads((data / "adult/adult_coded_domain.json").read_text())
    income = next(name for name in real if "income" in name)
    others = [name for name in real if name != income]
    pairs = list(itertools.combinations(others, 2))
    groups = [(name, income) for name in others], [(*pair, income) for pair in pairs], pairs
    for mechanism, focus in itertools.product(("aim", "mst"), (None, income)):
        outputs = [
            drawn(real, schema=domain, mechanism=mechanism, target=focus) for _ in range(runs)
        ]
        errors = [
            np.mean([distance(real, o, c) for o in outputs for c in group]) for group in groups
        ]
        print(
            f"{mechanism}, target {focus} | " + " | ".join(f"{e:.4f}" for e in errors), flush=True
        )


def dictionary(data, runs):
    """Both mechanisms get one seed, and so the same bins, whose luck would drown the difference."""
    schema, errors = data / "nist_acs/data_dictionary.json", []
    with tempfile.TemporaryDirectory() as folder:
        files = f"{folder}/real.csv", f"{folder}/out.csv"
        for run in range(runs):
            real = read(data / TABLES["ACS"][0]).sample(3_000, random_state=run)
            real.to_csv(files[0], index=False)
            for mechanism in ("aim", "independent"):
                output = drawn(real, schema=schema, mechanism=mechanism, seed=run)
                output.to_csv(files[1], index=False)
                errors.append(compare_files(*files)["tvd"]["2-way"])
    aim, independent = np.reshape(errors, (runs, 2)).T
    print(f"aim {aim.mean():.3f}, independent {independent.mean():.3f}")
    print(
        f"aim is lower in {(aim < independent).sum()} of {runs}: {np.round(aim - independent, 3)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data_folder(parser)
    parser.add_argument("parts", nargs="*", default=["plan", "dictionary", "target"])
    parser.add_argument("--mechanism", default="aim")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if "plan" in arguments.parts:
        print("Planned, then seen | smallest value | smallest guessable value | error of a count")
        for name, (file, separator) in TABLES.items():
            frame = read(arguments.data / file, separator).sample(8_000)
            check_plan(name, frame, arguments.mechanism)
    if "dictionary" in arguments.parts:
        print("3,000 rows of the ACS | 2-way")
        dictionary(arguments.data, 8)
    if "target" in arguments.parts:
        print("Coded Adult | pairs with income | triples with income | other pairs")
        target(arguments.data, arguments.runs)


if __name__ == "__main__":
    main()
