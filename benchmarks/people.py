"""The taxi stand-in with `taxi_id` as the person: each method's cost, and its sprint 3 scores."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.timing import DPBEAM, data_folder, floor, measure, taxi, verdict
from dpbeam.evaluation.nist.scores import NistScorer

CONFIGS = Path(__file__).parents[1] / "examples" / "histograms"
PARTS = ("k_marginal", "pickup_dropoff", "conjunction")
DELTA = 2.5e-5
"""The contest's."""


def methods(data):
    schema = data / "nist_deid2" / "sprint3" / "parameters.json"
    synthesize = ["synthesize", "--person-id", "taxi_id", "--schema", schema, "--delta", DELTA]
    return {
        "synthesize": synthesize,
        "histograms": ["histograms", "--config", CONFIGS / "sprint3.yaml"],
        "tuned": ["histograms", "--config", CONFIGS / "sprint3_tuned.yaml"],
    }


def show(name, scores):
    print(f"{name}: " + ", ".join(f"{part} {scores[part]:.1f}" for part in PARTS), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data_folder(parser)
    parser.add_argument("--taxi", type=Path, help="a stand-in that is already made")
    parser.add_argument("--epsilon", type=float, nargs="*", default=[1, 10])
    parser.add_argument("--methods", nargs="*", default=list(methods(Path())))
    parser.add_argument("--no-samples", action="store_true", help="skip the samples of real taxis")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, output = arguments.taxi or taxi(folder, 16_000_000), folder / "out.csv"
        least = floor(source, folder).seconds
        print(f"the floor is {least:.1f} s")
        real = pyarrow.csv.read_csv(source)
        scorer, ids = NistScorer("nist-sprint3", real), real["taxi_id"].to_numpy()
        for share in () if arguments.no_samples else (0.01, 0.1):
            taxis = np.unique(ids)
            sample = real.filter(np.isin(ids, taxis[rng.random(len(taxis)) < share]))
            show(f"{share:.0%} of real taxis", scorer.score(sample))
        del real, ids

        for epsilon in arguments.epsilon:
            for method in arguments.methods:
                command, *options = methods(arguments.data)[method]
                job = [command, source, "-o", output, "--epsilon", epsilon, "--quiet", *options]
                cost = measure([*DPBEAM, *job, "--overwrite"])
                label = f"{method} at ε = {epsilon:g}"
                print(
                    f"{label}: {cost.seconds:.0f} s, {cost.seconds / least:.1f} times the floor "
                    f"({verdict(cost.seconds / least, 10)}); {cost.peak_gb:.2f} GB "
                    f"({verdict(cost.peak_gb, 4)})"
                )
                drawn = pyarrow.csv.read_csv(output)
                show(label, scorer.score(drawn))
                if method == "synthesize":
                    shuffled = pa.array(rng.permutation(drawn["taxi_id"].to_numpy()))
                    show(
                        "  with shuffled ids",
                        scorer.score(drawn.set_column(0, "taxi_id", shuffled)),
                    )

        if output.exists() and not arguments.no_samples:
            cost = measure([*DPBEAM, "evaluate", source, output, "--metric", "nist-sprint3"])
            ratio = cost.seconds / least
            print(
                f"scoring: {cost.seconds:.0f} s, {ratio:.1f} times the floor; {verdict(ratio, 3)}"
            )


if __name__ == "__main__":
    main()
