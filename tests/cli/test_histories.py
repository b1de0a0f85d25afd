"""`--order-by`, from the release to its report and its scores."""

import json
from pathlib import Path

import pandas as pd

from tests.made_up import panel

ORDER = ["--person-id", "person", "--order-by", "year"]


def test_histories_are_written_in_order_reported_and_scored(dpbeam_command):
    real = panel(3_000)
    real.to_csv("in.csv", index=False)
    job = ["in.csv", "-o", "out.csv", "--epsilon", "5", "--mechanism", "mst", "--seed", "0"]
    assert dpbeam_command("synthesize", *job, *ORDER, "--save-model", "model.json").code == 0
    assert (pd.read_csv("out.csv").groupby("person").year.diff().dropna() > 0).all()

    assert dpbeam_command("report", "model.json", "-o", "page.html").code == 0
    assert ">Histories<" in Path("page.html").read_text()
    scores = dpbeam_command("evaluate", "in.csv", "out.csv", *ORDER, "--json")
    assert json.loads(scores.out)["histories"]["people"]["real"] == real.person.nunique()
