import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxreg
from jaxreg import History, Params, Solution, Status, plot
from jaxreg.selection.compare import Run
from tests.data_sets import synthetic

ODD_NAMES = ["$\\frac$", "_hidden", "a$b$c^", "<b>", "100%"]


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="png")


def descent(objective):
    history = History(np.asarray(objective, float))
    return Solution(Params(np.zeros(1)), Status.COMPLETED, len(objective), None, "bgd", history)


def test_fit_draws_the_curve_and_names_the_columns(ax):
    X = pd.DataFrame({ODD_NAMES[0]: np.linspace(-2, 2, 9)})
    y = (1 + X[ODD_NAMES[0]] ** 2).rename(ODD_NAMES[2])
    assert plot.fit(jaxreg.LinearRegression(degree=2).fit(X, y), X, y, ax=ax) is ax
    x, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, 1 + x**2)
    assert (ax.get_xlabel(), ax.get_ylabel()) == (ODD_NAMES[0], ODD_NAMES[2])
    render(ax)


def test_without_axes_a_new_figure_is_made():
    ax = plot.fit(Params([2.0], 1.0), [[0.0], [1.0]], [1.0, 3.0])
    assert ax.figure is plt.gcf()
    plt.close(ax.figure)


def test_predictions_and_residuals_place_each_row(ax):
    model, X, y = Params([2.0], 1.0), [[0.0], [1.0]], [1.5, 2.0]
    plot.predictions(model, X, y, ax=ax)
    plot.residuals(model, X, y, ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), [[1.5, 1], [2, 3]])
    np.testing.assert_array_equal(ax.collections[1].get_offsets(), [[1, 0.5], [3, -1]])


@pytest.mark.parametrize("draw", [plot.fit, plot.predictions, plot.residuals])
def test_a_million_rows_become_a_density_that_keeps_an_outlier(ax, draw):
    X, y = np.random.default_rng(0).normal(size=(2, 1_000_000))
    y[0] = 50
    draw(Params([1.0]), X[:, None], y, ax=ax)
    (cells,) = ax.collections
    assert len(cells.get_offsets()) < 5000
    assert cells.get_array().sum() == 1_000_000
    assert np.abs(cells.get_offsets()).max() > 45
    assert max(ax.get_xlim()[1], ax.get_ylim()[1]) > 45


def test_convergence_draws_the_distance_from_the_optimum(ax):
    plot.convergence(
        {"_short": descent([5, 3, 2]), "long": descent(np.full(10**6, 4))}, optimum=2, ax=ax
    )
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[1, 3], [2, 1], [3, 0]], atol=1e-15)
    assert len(ax.lines[1].get_xdata()) <= 5000
    assert ax.lines[1].get_xdata()[-1] == 10**6
    assert ax.lines[0].get_linestyle() != ax.lines[1].get_linestyle()
    assert legend(ax) == ["_short", "long"]


def test_trajectory_lies_on_the_curve(ax):
    plot.trajectory(lambda x: x**2, np.array([4.0, 2.0, 1.0]), optimum=0.0, ax=ax)
    x, height = ax.lines[0].get_data()
    np.testing.assert_allclose(height, x**2)
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), [[4, 16], [2, 4], [1, 1]])


def test_trajectory_of_a_pytree_lies_on_its_contour_map(ax):
    steps = Params(np.array([[3.0], [1.0]]), np.array([-2.0, 0.5]))
    plot.trajectory(lambda p: p.coef[0] ** 2 + 4 * p.intercept**2, steps, names=["m", "b"], ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[3, -2], [1, 0.5]])
    contours = ax.collections[0]
    m, b = contours.allsegs[3][0].T
    np.testing.assert_allclose(m**2 + 4 * b**2, contours.levels[3], rtol=0.01)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("m", "b")


def test_gradient_check_marks_the_wrong_entry(ax):
    report = jaxreg.check_gradient(
        lambda x: (x**2).sum(), lambda x: [2, 1, 2] * np.array(x), np.ones(3)
    )
    plot.gradient_check(report, ax=ax)
    assert legend(ax) == ["tolerance", "agrees", "wrong"]
    np.testing.assert_allclose(ax.lines[2].get_xydata(), [[1, 0.5]])


def test_coefficients_show_zeros_hollow_and_names_as_text(ax):
    X, y = synthetic()
    model = jaxreg.Lasso(0.3).fit(pd.DataFrame(X, columns=ODD_NAMES), y)
    plot.coefficients(model, ax=ax)
    _, solid, hollow = ax.lines
    np.testing.assert_array_equal(solid.get_xdata(), model.coef_[model.coef_ != 0])
    assert list(hollow.get_ydata()) == list(np.flatnonzero(model.coef_ == 0)) != []
    assert [label.get_text() for label in ax.get_yticklabels()] == ODD_NAMES
    render(ax)


def test_coefficients_name_polynomial_terms(ax):
    X, y = synthetic(n_features=2)
    plot.coefficients(jaxreg.Ridge(degree=2).fit(pd.DataFrame(X, columns=["a", "b"]), y), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b", "a^2", "a b", "b^2"]


def test_of_many_coefficients_the_largest_are_drawn(ax):
    plot.coefficients(Params(-np.arange(5000.0)), ax=ax)
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), -np.arange(4970, 5000))


def test_coefficient_path_names_each_line(ax):
    path = jaxreg.path(*synthetic(), alphas=10)
    plot.coefficient_path(path, names=ODD_NAMES, ax=ax)
    assert sorted(legend(ax)) == sorted(ODD_NAMES)
    for name, line in zip(legend(ax), ax.lines, strict=True):
        np.testing.assert_array_equal(line.get_ydata(), path.coefs[:, ODD_NAMES.index(name)])
    render(ax)


def test_cv_curve_marks_both_choices(ax):
    X, y = synthetic(noise=2)
    least, simplest = (jaxreg.LassoCV(rule=rule).fit(X, y) for rule in ("min", "1se"))
    plot.cv_curve(least, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), least.mse_path_.mean(axis=1)[::-1])
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [least.alpha_, simplest.alpha_]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.fit(Params([1.0, 1.0]), np.eye(2), [1, 2]), "plot.predictions"),
        (lambda: plot.residuals(Params([1.0]), [[1.0]], [1, 2]), "y must have one value"),
        (lambda: plot.predictions(Params([1.0]), [[1.0]], [np.nan]), "y holds NaN"),
        (lambda: plot.convergence(jaxreg.Ridge().fit(*synthetic())), "from a descent"),
        (lambda: plot.trajectory(sum, np.zeros((4, 3))), "one or two numbers"),
        (lambda: plot.coefficients(Params(np.ones(2)), names=["a"]), "names must have one"),
        (lambda: plot.cv_curve(jaxreg.LassoCV()), "must be a fitted"),
    ],
)
def test_bad_input_is_named_and_leaves_no_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not plt.get_fignums()


@pytest.mark.parametrize("against", ["passes", "seconds"])
def test_comparison_draws_each_run_and_flags_a_divergence(ax, against):
    def run(gaps, status):
        return Run(np.array([1, 2]), np.array([0.1, 0.2]), np.array(gaps), status, 0.0, 1)

    runs = {"slow": run([0.5, 0.1], Status.COMPLETED), "wild": run([9, 1e99], Status.DIVERGED)}
    plot.comparison(jaxreg.Comparison(runs, 1.0), against=against, ax=ax)
    np.testing.assert_array_equal(
        ax.lines[0].get_data(), [getattr(runs["slow"], against), [0.5, 0.1]]
    )
    assert legend(ax) == ["slow", "wild (diverged)"]
    assert 1e-3 < ax.get_ylim()[0] < 0.1 < ax.get_ylim()[1] <= 100


def test_a_negative_objective_is_drawn_as_it_is(ax):
    plot.convergence(descent(np.array([-1.0, -2.0])), ax=ax)
    assert list(ax.lines[0].get_ydata()) == [-1, -2]


def test_models_with_other_columns_are_not_drawn_under_one_set_of_names(ax):
    X, y = synthetic()
    frame = pd.DataFrame(X, columns=list("abcde"))
    models = {order: jaxreg.Ridge().fit(frame[list(order)], y) for order in ("abcde", "edcba")}
    with pytest.raises(ValueError, match="same order"):
        plot.coefficients(models, ax=ax)
