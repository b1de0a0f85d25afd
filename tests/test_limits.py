"""A count that would run away is refused at once, with its limit."""

from pathlib import Path

import pytest

import dpbeam
from dpbeam import transforms
from tests.made_up import people, write_people

MODEL = Path(__file__).parent / "stored" / "model_v1.json"
JOB = "in.csv -o out.csv --epsilon 1"
CONFIG = {"combo_dict": {"one": ["job"]}}


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        (f"synthesize {JOB} --rows", "100,000,000,000"),
        (f"histograms {JOB} --config config.yaml --rows", "100,000,000,000"),
        ("sample model.json -o out/ --rows", "100,000,000,000"),
        ("plan in.csv --epsilon 1 --rehearse --rows", "1,000,000,000"),
        (f"synthesize {JOB} --max-model-cells", "100,000,000"),
        (f"synthesize {JOB} --workers", "1,024"),
        (f"synthesize {JOB} --runner FlinkRunner --workers", "32,768"),
        (f"cluster {JOB} --k", "256"),
    ],
)
def test_options(dpbeam_command, words, limit):
    write_people("in.csv", 1_000)
    Path("config.yaml").write_text(str(CONFIG))
    Path("model.json").write_bytes(MODEL.read_bytes())
    ended = dpbeam_command(*words.split(), 10**12)
    assert ended.code == 2 and limit in [word.strip(".,") for word in ended.err.split()]


@pytest.mark.parametrize(
    "call",
    [
        lambda n: dpbeam.synthesize(people(), epsilon=1, rows=n),
        lambda n: dpbeam.synthesize(people(), epsilon=1, max_model_cells=n),
        lambda n: dpbeam.histograms(people(), CONFIG, epsilon=1, rows=n),
        lambda n: dpbeam.histograms(people(), CONFIG, epsilon=1).model.sample(n),
        lambda n: dpbeam.Model.load(MODEL).sample(n),
        lambda n: transforms.Synthesize(epsilon=1, rows=n * 100),
        lambda n: transforms.CombineHistograms(CONFIG, epsilon=1, rows=n * 100),
    ],
)
def test_arguments(call):
    with pytest.raises(dpbeam.UserError, match="the limit is"):
        call(10**10)
