"""dpmm at its defaults. The argument is a job, as `Briefing.job` writes it.

`short-aim` is its AIM with fewer rounds and steps and a smaller model, to finish in minutes.
"""

import json
import sys
from functools import partial
from pathlib import Path

import pandas as pd
from dpmm.pipelines import AIMPipeline, MSTPipeline

BINNING_SHARE = 0.1
"""dpmm spends `proc_epsilon` on top of `epsilon`. Its README gives it a tenth as much."""


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    table = pd.read_csv(job["input"])
    table = table.astype(dict.fromkeys(job["sizes"], "category"))
    domain = {name: {"categories": list(range(size))} for name, size in job["sizes"].items()}
    domain |= {name: {"lower": low, "upper": high} for name, (low, high) in job["bounds"].items()}
    table = table.astype(dict.fromkeys(job["bounds"], float))
    for_bins = job["epsilon"] * BINNING_SHARE
    short = {"rounds": 3 * len(table.columns), "n_iters": 100}
    pipeline = {
        "aim": AIMPipeline,
        "mst": MSTPipeline,
        "short-aim": partial(AIMPipeline, max_model_size=2, gen_kwargs=short),
    }[job["mechanism"]](
        epsilon=job["epsilon"] - (for_bins if job["bounds"] else 0),
        delta=job["delta"],
        proc_epsilon=for_bins,
    )
    pipeline.fit(table, domain)
    pipeline.generate(n_records=len(table)).to_csv(job["output"], index=False)


if __name__ == "__main__":
    main()
