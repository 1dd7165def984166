import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxreg import MBGD, Status, compare
from tests.data_sets import synthetic
from tests.solvers.descent.textbook import descend

X, y = synthetic()
A = np.c_[X, np.ones(60)]
LEAST = np.linalg.lstsq(A, y)[1][0] / 120


@pytest.mark.parametrize("batch", [True, False])
def test_gaps_are_those_of_numpy_loops(batch):
    settings = [(0.01, 0), (0.03, 0), (0.03, 1), (50.0, 0)]
    solvers = [MBGD(rate, batch_size=20, seed=seed) for rate, seed in settings]
    comparison = compare(X, y, [*solvers, "auto"], passes=6, batch=batch)
    *stable, diverged, exact = comparison.runs.values()
    assert comparison.optimum == pytest.approx(LEAST, rel=1e-12)
    for run, (rate, seed) in zip(stable, settings, strict=False):
        objectives = np.mean((descend(X, y, rate, 6, 20, seed=seed) @ A.T - y) ** 2, axis=1) / 2
        assert_allclose(run.gaps, (objectives - LEAST) / (y.var() / 2), rtol=1e-9)
        assert run.batched == (4 if batch else 1)
        assert np.all(np.diff(run.seconds) > 0)
    assert diverged.status == Status.DIVERGED
    assert exact.gaps[0] < 1e-14

    table = pd.DataFrame(comparison.table())
    name = "MBGD(learning_rate=0.03, seed=1, batch_size=20)"
    assert table[table.solver == name].passes.tolist() == [1, 2, 3, 4, 5, 6]
    assert str(comparison).splitlines()[3].startswith(name)


def test_labels_are_kept_and_repeats_are_not_lost():
    assert list(compare(X, y, {"mine": "auto"}).runs) == ["mine"]
    assert list(compare(X, y, ["auto", "auto"]).runs) == ["auto", "auto #2"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"solvers": []}, "empty"),
        ({"solvers": "sgd"}, "must be a list"),
        ({"solvers": ["newton"]}, "solver must"),
        ({"passes": 0}, "passes"),
        ({"y": np.c_[y, y]}, "one target"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"X": X, "y": y} | change)
