import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dpbeam.algorithms.perturbing.settings import Perturbing
from dpbeam.evaluation.study import design, models, results, running, scenarios
from dpbeam.evaluation.study.dataset import Dataset
from dpbeam.evaluation.study.journal import Journal
from dpbeam.evaluation.study.loading import LABELS, load
from dpbeam.evaluation.study.scenarios import Fold, Tuning
from dpbeam.evaluation.study.study import Study
from dpbeam.pipelines.inputs import Inputs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def table(rows=240):
    rng = np.random.default_rng(0)
    label = rng.random(rows) < 0.4
    return pd.DataFrame(
        {
            "noise": rng.integers(0, 9, rows).astype(float),
            "telling": rng.integers(0, 6, rows) + 5.0 * label,
            "kind": pd.Series(rng.choice(["a", "b", None], rows), dtype="string"),
            "y": pd.Series(np.where(label, "yes", "no"), dtype="string"),
        }
    )


def tuning(frame=None, model="Logistic Regression", protected=False, trials=3, **settings):
    data = Dataset.of("made_up", table() if frame is None else frame, "y")
    return Tuning(Fold(data, Study(n_trials=trials, **settings), 0), "chi2", protected, model)


def test_the_command_writes_the_originals_files_and_resumes(dpbeam_command, monkeypatch):
    monkeypatch.setattr(running, "SPACES", ["GaussianNB", "KNN"])
    monkeypatch.setattr(models, "_TREES", 2)
    table().to_csv("my $table$.csv", index=False)
    job = [
        "study",
        "my $table$.csv",
        "--label",
        "y",
        "--n_trials=1",
        "--epsilons",
        1,
        "--workers",
        1,
    ]
    job += ["--mechanism", "independent"]
    run, done = Tuning.run, []

    def stop_at_the_fifth(self, journal):
        if len(done) == 4 and not Path("stopped").exists():
            Path("stopped").touch()
            raise KeyboardInterrupt
        done.append(self.key)
        return run(self, journal)

    monkeypatch.setattr(Tuning, "run", stop_at_the_fifth)
    assert dpbeam_command(*job).code == 130 and not list(Path("results").glob("*.csv"))
    ended = dpbeam_command(*job)
    assert ended.code == 0, ended.err
    assert len(done) == len(set(done)) == 3 * 2 * 2 * 2 and "not private" in ended.out

    for selection in design.SELECTIONS:
        name = f"results/mi_adaptive_{selection}_my_table_eps_1.0_miw_0.8_laplace_optuna.csv"
        found = pd.read_csv(name)
        assert list(found)[:14] == [
            *("model", "anonymized_train", "anonymized_test", "accuracy", "precision", "recall"),
            *("f1_score", "anon_train_time", "anon_test_time", "model_train_time"),
            *("selected_features", "feature_method", "num_features", "best_params"),
        ]
        accuracy = found.groupby(["anonymized_train", "anonymized_test"])["accuracy"]
        assert accuracy.size().tolist() == [2] * 4
        assert accuracy.min()[False, False] > 0.8 and accuracy.max()[False, True] < 0.7
        assert all(1 in chosen for chosen in json.loads(found["selected_features"][0]))
    stem = "results/mi_adaptive_curve_my_table_miw_0.8_laplace"
    curve = pd.read_csv(f"{stem}.csv").groupby("method")["accuracy"].first()
    assert curve["majority class"] == pytest.approx((table()["y"] == "no").mean(), abs=1e-4)
    assert len(curve) == 7 and min(curve["source"], curve["no privacy"]) > 0.85
    assert Path(f"{stem}.png").read_bytes().startswith(b"\x89PNG")


def test_a_result_file_holds_no_formula(tmp_path):
    texts, scores = ["=1+1", "+a", "-a", "@a,b", None], [-0.5, 1 / 3, np.nan, 2.0, 1e-7]
    found = pd.DataFrame({"=name": texts, "score": scores, "flag": True})
    assert running._write(tmp_path / "r.csv", found).read_text().splitlines() == [
        "'=name,score,flag",
        "'=1+1,-0.5,True",
        "'+a,0.333333,True",
        "'-a,,True",
        '"\'@a,b",2,True',
        ",1e-07,True",
    ]


@pytest.mark.parametrize("protected", [False, True])
def test_selection_and_tuning_never_see_the_scored_fold(protected, tmp_path):
    first = tuning(protected=protected, noise=Perturbing(epsilon=50))
    data = first.fold.data
    spoilt, scored = data.frame.copy(), data.fold(0)[1].index
    spoilt.loc[scored, "telling"] = 10 - spoilt["telling"]
    spoilt.loc[scored, "noise"] = spoilt["y"].map({"yes": 8.0, "no": 0.0})
    other = Fold(Dataset(data.name, spoilt, "y", data.schema), first.fold.study, 0)
    found, trials = [], []
    for name, task in enumerate([first, Tuning(other, "chi2", protected, first.model)]):
        (folder := tmp_path / str(name)).mkdir()
        found.append(task.run(Journal(folder)))
        trials.append(sorted(path.read_text() for path in folder.iterdir()))
    assert trials[0] == trials[1] and len(trials[0]) == 3
    assert found[0]["plain"]["accuracy"] > found[1]["plain"]["accuracy"] + 0.2


def test_the_source_costs_a_model_next_to_nothing(tmp_path):
    task = tuning(protected=True, trials=1, noise=Perturbing(epsilon=5, calibration="source"))
    with pytest.warns(UserWarning, match="protects nobody"):
        found = task.run(Journal(tmp_path))
    assert min(found[test]["accuracy"] for test in ("plain", "protected")) > 0.8


def test_a_longer_search_goes_on_from_the_shorter_one(tmp_path):
    (resumed := tmp_path / "a").mkdir()
    (whole := tmp_path / "b").mkdir()
    tuning(trials=3).run(Journal(resumed))
    next(resumed.iterdir()).write_text('{"cut sho')
    for folder in (resumed, whole):
        tuning(trials=7).run(Journal(folder))
    first, second = ({p.name: p.read_text() for p in f.iterdir()} for f in (resumed, whole))
    assert first == second and len(set(first.values())) == 7


def test_workers_in_other_processes_find_the_same(tmp_path):
    tasks = [tuning(model=model, protected=True, trials=1) for model in ("KNN", "GaussianNB")]
    scores = []
    for workers in (1, 2):
        (folder := tmp_path / str(workers)).mkdir()
        done = running._finish(tasks, Journal(folder), workers, lambda done: None)
        scores.append([found["protected"]["f1_score"] for _, found in done])
    assert scores[0] == scores[1]


@pytest.mark.parametrize("model", models.SPACES)
def test_each_model_learns(model, tmp_path):
    assert tuning(model=model, trials=2).run(Journal(tmp_path))["plain"]["accuracy"] > 0.75


def test_a_model_that_cannot_be_fitted_is_failed_and_not_scored(tmp_path, monkeypatch):
    def refuse(*_):
        raise ValueError("a secret cell")

    monkeypatch.setattr(scenarios.Classifier, "__init__", refuse)
    task = tuning()
    found = results.scenario_table([(task, task.run(Journal(tmp_path)))], "record")
    assert found["status"].tolist() == ["failed: ValueError"] * 2
    assert found["accuracy"].isna().all()


def test_folds_are_stratified_and_a_sample_keeps_every_class():
    frame = table(3_000)
    frame.loc[:3, "y"] = "rare"
    data = Dataset.of("made_up", frame, "y", max_rows=300)
    scored = [data.fold(number)[1] for number in range(3)]
    assert sorted(pd.concat(scored).index) == list(data.frame.index) and len(data.frame) < 305
    sizes = pd.DataFrame([own["y"].value_counts() for own in scored])
    assert (sizes.max() - sizes.min()).max() <= 1 and sizes["rare"].tolist() == [1, 1, 1]


def test_text_is_read_as_a_user_means_it(tmp_path):
    rows = [
        f"{n},5;{'?' if n % 2 else n};2024-01-{n + 1:02};inf; a ;{n % 2 if n else ''}"
        for n in range(9)
    ]
    (path := tmp_path / "t.csv").write_text("\n".join(["comma;gaps;day;never;word;y", *rows]))
    told = []
    frame = load(Inputs(path=str(path)), "y", "", None, 0, told.append).frame.sort_values("comma")
    assert told == ["1 rows have no 'y', and are left out."]
    assert frame["comma"].tolist() == [n + 0.5 for n in range(1, 9)] and "never" not in frame
    assert frame["gaps"].count() == 4 and frame["day"].diff().mean() == 1
    assert set(frame["word"]) == {"a"} and set(frame["y"]) == {"0", "1"}


def test_one_dirty_cell_does_not_make_text_of_a_column(tmp_path):
    rows = ["x,y", *(f"{n % 3},{'ab'[n % 2]}" for n in range(20)), "#REF!,a"]
    (path := tmp_path / "t.csv").write_text("\n".join(rows))
    told = []
    assert load(Inputs(path=str(path)), "y", "", None, 0, told.append).frame["x"].sum() == 19
    assert told == ["1 cells of 'x' are not numbers or dates, and count as blank."]


@pytest.mark.parametrize(
    ("name", "features"),
    list(zip(LABELS, [14, 20, 79, 11, 9, 5, 9], strict=True)),
)
def test_the_named_datasets(name, features, public_data):
    folder = public_data("mi_adaptive").parent
    assert len(load(Inputs(path=name), None, str(folder), 300, 0, print).features) == features


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["adult"], "The known ones are adults, bank, ddos, heart, cmc, mgm, cahousing"),
        (["heart", "--data-dir", "."], "no heart.csv in the folder"),
        (["t.csv"], "with --label"),
        (["t.csv", "--label", "z"], "no such column"),
        (["t.csv", "--label", "one"], "has one class"),
        (["t.csv", "--label", "rare"], "fewer rows than the 3 folds"),
        (["t.csv", "--label", "y", "--mi_weight=-1"], "from 0 to 1"),
        (["t.csv", "--label", "y", "--n-trials", 0], "1 or more"),
        (["t.csv", "--label", "y", "--epsilons", "1;2"], "such as 1,10"),
        (["t.csv", "--label", "y", "--trials", 2], "no option --trials"),
        (["t.csv", "--label", "y", "-o", "t.csv"], "t.csv"),
    ],
)
def test_a_mistake_is_refused_before_any_work(dpbeam_command, arguments, words):
    table(30).assign(one="secret", rare=["secret"] * 2 + ["b"] * 28).to_csv("t.csv", index=False)
    ended = dpbeam_command("study", *arguments)
    assert ended.code == 2 and words in ended.err and "secret" not in ended.err
    assert not Path("results").exists()
