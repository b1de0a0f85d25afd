"""Mean NICV of each way to cluster, with declared bounds and pure ε. The noise is not seeded.

diffprivlib needs an older scikit-learn, so it runs in an environment of its own:

    python -m venv peer && peer/bin/pip install diffprivlib 'scikit-learn<1.6'
    python -m benchmarks.cluster_accuracy --peer peer/bin/python
"""

import argparse
import functools
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import dpbeam
from benchmarks.cluster_tables import Case, load
from benchmarks.timing import data_folder
from dpbeam.algorithms.kmeans import plan
from dpbeam.algorithms.kmeans.clusters import Clusters
from dpbeam.algorithms.kmeans.coreset import Coreset
from dpbeam.evaluation.cluster_errors import cluster_errors, ordinary_clusters
from dpbeam.local.clustering import batches_for

_TABLES = "adult,blood,mall,pima,housing,bank,ddos,flights,acs"
_SETTINGS = {
    "auto": {},
    "kccm": {"method": "kccm"},
    "even": {"method": "kccm", "schedule": "even"},
    "unmerged": {"method": "kccm", "merge": False},
    "even-unmerged": {"method": "kccm", "schedule": "even", "merge": False},
}
_PEER = """
import sys, numpy as np
from diffprivlib.models import KMeans
given = np.load(sys.argv[1])
rows, lows, (k, epsilon, runs) = given["rows"], given["lows"], given["settings"]
bounds = lows, np.ones(len(lows))
fits = [KMeans(int(k), epsilon=epsilon, bounds=bounds).fit(rows) for _ in range(int(runs))]
np.save(sys.argv[2], [fit.cluster_centers_ for fit in fits])
"""


def _peer(python: Path, case: Case, like: Clusters, epsilon: float, runs: int) -> list[Clusters]:
    """It gets the same scaled rows, and their bounds."""
    space = like.space
    rows = np.vstack([space.dense(space.encode(b)[0]) for b in batches_for(like, case.table)])
    lows = np.where(np.arange(space.width) < space.numbers, -1.0, 0.0)
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given.npz"), Path(folder, "found.npy")
        np.savez(given, rows=rows, lows=lows, settings=[case.k, epsilon, runs])
        subprocess.run([python, "-c", _PEER, given, found], check=True)
        return [Clusters(space, centres, like.sizes) for centres in np.load(found)]


def _once(method: str, case: Case, like: Clusters, epsilon: float) -> Clusters:
    settings = {"k": case.k, "epsilon": epsilon, "schema": case.schema, **_SETTINGS.get(method, {})}
    coreset = functools.partial(Coreset, kind=None if method in _SETTINGS else method)
    with mock.patch.object(plan, "Coreset", coreset):
        return dpbeam.cluster(case.table, **settings).model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    data_folder(parser)
    parser.add_argument("--tables", default=_TABLES)
    parser.add_argument(
        "--methods", default="auto,kccm", help=f"{', '.join(_SETTINGS)}, grid, tree"
    )
    parser.add_argument("--epsilons", default="0.1,1")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--peer", type=Path, help="a Python that has diffprivlib")
    arguments = parser.parse_args()
    for name in arguments.tables.split(","):
        case = load(name, arguments.data)
        like = dpbeam.cluster(case.table, k=case.k, epsilon=1, schema=case.schema).model
        ordinary = ordinary_clusters(case.table, like)
        least = cluster_errors(case.table, ordinary, ordinary).nicv
        print(f"{name}, {case.table.shape}, k = {case.k}: ordinary k-means {least:.3f}")
        for epsilon in map(float, arguments.epsilons.split(",")):
            found = {
                method: [_once(method, case, like, epsilon) for _ in range(arguments.runs)]
                for method in arguments.methods.split(",")
            }
            if arguments.peer:
                found["diffprivlib"] = _peer(arguments.peer, case, like, epsilon, arguments.runs)
            for method, models in found.items():
                nicvs = np.array([cluster_errors(case.table, m, ordinary).nicv for m in models])
                error = nicvs.std() / len(nicvs) ** 0.5
                print(
                    f"  ε = {epsilon:<4g} {method:14} {nicvs.mean():.3f} ± {error:.3f}", flush=True
                )


if __name__ == "__main__":
    main()
