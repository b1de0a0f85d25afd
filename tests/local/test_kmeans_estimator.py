import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import dpbeam
from dpbeam.errors import UserError
from tests.local.test_clustering import MIDDLES, SIZES, blobs
from tests.made_up import people


def estimator(**settings):
    return dpbeam.KMeans(**{"n_clusters": 3, "bounds": (0, 100), "seed": 1, **settings})


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_own_checks():
    check_estimator(
        estimator(n_clusters=2, epsilon=100, bounds=(-10, 10)),
        expected_failed_checks={"check_clustering": "labels_ would not be private"},
    )


@pytest.mark.parametrize("kind", [np.asarray, lambda frame: frame], ids=["array", "frame"])
def test_fit_predict_transform_and_score(kind):
    X = kind(blobs())
    fitted = clone(estimator(bounds=([0, 0], [100, 100])))
    labels = make_pipeline(fitted).fit_predict(X)
    assert fitted.cluster_centers_ == pytest.approx(MIDDLES, abs=1)
    assert labels.tolist() == np.repeat([0, 1, 2], SIZES).tolist()
    gaps = (
        np.linalg.norm(np.clip(np.asarray(X), 0, 100)[:, None] - fitted.cluster_centers_, axis=2)
        / 50
    )
    assert fitted.transform(X) == pytest.approx(gaps, abs=1e-3)
    assert fitted.score(X) == pytest.approx(-(gaps.min(axis=1) ** 2).sum(), rel=1e-3)
    assert fitted.ledger_.delta == 0


def test_a_fitted_estimator_holds_nothing_of_the_rows():
    stored = pickle.dumps(estimator(epsilon=0.1).fit(blobs()))
    assert len(stored) < sum(SIZES) and b"randomness" not in stored


def test_a_frame_with_categories_and_learnt_bounds():
    frame = people(8_000).to_pandas()[["job", "age"]]
    fitted = estimator(n_clusters=4, bounds=None, epsilon=5).fit(frame)
    assert fitted.cluster_centers_.shape == (4, 6)
    assert fitted.ledger_.delta > 0 and set(fitted.predict(frame)) == {0, 1, 2, 3}


@pytest.mark.parametrize("state", [42, np.random.RandomState(42)])
def test_random_state_does_not_fix_the_noise(state):
    with pytest.warns(UserWarning, match="random_state is ignored"):
        one, other = (estimator(seed=None, random_state=state).fit(blobs()) for _ in range(2))
    assert (one.cluster_centers_ != other.cluster_centers_).any() and not one.ledger_.seeded


def test_warnings_reach_the_user():
    with pytest.warns(UserWarning, match="too few rows"):
        estimator().fit(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": 0}, "k must be"),
        ({"bounds": (100, 0)}, "upside down"),
        ({"bounds": ([0, 0, 0], 1)}, "each one number or 2"),
        ({"bounds": (0, np.inf)}, "finite"),
        ({"schema": {"columns": {}}}, "Both bounds and schema"),
        ({"seed": np.random.RandomState(0)}, "seed must"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(UserError, match=message):
        estimator(**settings).fit(blobs())
