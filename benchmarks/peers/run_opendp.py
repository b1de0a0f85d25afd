"""OpenDP at its defaults. The argument is a job, as `Briefing.job` writes it."""

import json
import sys
from pathlib import Path

import numpy as np
import opendp.prelude as dp
import polars as pl
from opendp.extras.mbi import _mst

# MST 0.16 splits its budget with too little room for rounding, and on Adult stops with
# "insufficient budget". This leaves it a little more.
_mst.prior = lambda share: share * (1 - 1e-12)


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    dp.enable_features("contrib")
    types = dict.fromkeys(job["sizes"], pl.Int64) | dict.fromkeys(job["bounds"], pl.Float64)
    table = pl.read_csv(job["input"], schema_overrides=types)
    names = table.columns
    keys = {name: list(range(size)) for name, size in job["sizes"].items()}
    # The outer bins are drawn only 1 wide, so the bounds themselves are cuts too.
    cuts = {
        name: np.linspace(low, high, job["bins"] + 1).tolist()
        for name, (low, high) in job["bounds"].items()
    }
    # Cuts have no bin for a blank, so it gets a column of its own, as the other tools give it.
    flags = {name: f"{name} is blank" for name in cuts if table[name].null_count()}
    keys |= {flag: [0, 1] for flag in flags.values()}
    table = table.with_columns(
        pl.col(name).is_null().cast(pl.Int64).alias(flag) for name, flag in flags.items()
    )
    context = dp.Context.compositor(
        data=table.lazy(),
        privacy_unit=dp.unit_of(contributions=1),
        privacy_loss=dp.loss_of(rho=job["rho"]),
    )
    algorithm = {"aim": dp.mbi.AIM, "mst": dp.mbi.MST}[job["mechanism"]]()
    query = context.query(rho=job["rho"]).select(*table.columns)
    release = query.contingency_table(keys=keys, cuts=cuts, algorithm=algorithm).release()
    drawn = release.synthesize(rows=len(table)).with_columns(
        pl.when(pl.col(flag) == 1).then(None).otherwise(pl.col(name)).alias(name)
        for name, flag in flags.items()
    )
    drawn.select(names).write_csv(job["output"])


if __name__ == "__main__":
    main()
