"""A factor that is carried from solve to solve gives what a fresh solve gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg.solvers.exact.hessians import Factored


@pytest.mark.parametrize("shrinks", [False, True])
def test_features_may_enter_leave_and_return(shrinks):
    rng = np.random.default_rng(0)
    units = np.geomspace(1e-4, 1e4, 120)
    rows = rng.normal(size=(300, 120)) * units
    gram, ridge, free = rows.T @ rows, units**2, np.arange(120) % 3 > 0
    hessian, factors = Factored(gram), []
    for _ in range(40):
        free = free ^ (rng.random(120) < 0.03)
        ridge, target = ridge * (0.95 if shrinks else 1), rng.normal(size=120) * units
        expected = np.zeros(120)
        scaled = (gram + np.diag(ridge)) / units / units[:, None]
        expected[free] = np.linalg.solve(scaled[np.ix_(free, free)], (target / units)[free])
        assert_allclose(hessian.solve(free, ridge, target) * units, expected, atol=1e-10)
        factors.append(hessian.factor)
    assert 1 < len(set(map(id, factors))) < 10


def test_several_targets_are_solved_at_once():
    rng = np.random.default_rng(0)
    rows, targets = rng.normal(size=(90, 40)), rng.normal(size=(3, 40))
    hessian, free = Factored(rows.T @ rows), np.arange(40) > 2
    hessian.solve(np.ones(40, bool), np.zeros(40), targets)
    expected = np.linalg.solve(hessian.matrix[3:, 3:], targets[:, 3:].T).T
    assert_allclose(hessian.solve(free, np.zeros(40), targets), np.pad(expected, ((0, 0), (3, 0))))


@pytest.mark.parametrize(("leaving", "is_kept"), [(20, True), (1, False)])
def test_twin_features_cost_a_new_factor_only_when_one_of_them_leaves(leaving, is_kept):
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(90, 40)), rng.normal(size=90)
    rows[:, 1] = rows[:, 0]
    hessian, free = Factored(rows.T @ rows), np.arange(40) != leaving
    hessian.solve(np.ones(40, bool), np.zeros(40), y @ rows)
    before, coef = hessian.factor, hessian.solve(free, np.zeros(40), y @ rows)
    assert (hessian.factor is before) == is_kept
    assert_allclose(rows @ coef, rows[:, free] @ np.linalg.lstsq(rows[:, free], y)[0], atol=1e-10)
