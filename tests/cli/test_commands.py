import io
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, metrics

import jaxreg
import jaxreg.cli.fit
from jaxreg.cli.tables import rows
from tests.data_sets import synthetic, weights_for

X, y = synthetic()
NAMES = list("abcde")
FRAME = pd.DataFrame(X, columns=NAMES).assign(y=y)
TABLE = FRAME.to_csv(index=False)
WEIGHTED = FRAME.assign(w=weights_for(y)).to_csv(index=False)


def assert_same(result, model, tolerance=1e-9):
    np.testing.assert_allclose(list(result["coef"].values()), model.coef_, tolerance, tolerance)
    assert result["intercept"] == pytest.approx(model.intercept_, rel=tolerance)


def numbers(text):
    return pd.read_csv(io.StringIO(text), skip_blank_lines=False)


@pytest.mark.parametrize(
    ("file", "target", "options", "model"),
    [
        ("BostonHousing.csv", "medv", "-m ridge --alpha 1", jaxreg.Ridge(1)),
        ("Hitters.csv", "Salary", "-m elastic-net --alpha 5 --drop-missing", jaxreg.ElasticNet(5)),
        ("gasoline.csv", "octane", "-m ridge --alpha 0.01", jaxreg.Ridge(0.01)),
        ("housing.csv", "median_house_value", "--drop-missing", jaxreg.LinearRegression()),
        ("line100.csv", "column2", "", jaxreg.LinearRegression()),
        ("prostate.data", "lpsa", "--exclude train", jaxreg.LinearRegression()),
        ("winequality-red.csv", "quality", "-m lasso", jaxreg.LassoCV()),
    ],
)
def test_real_files_give_the_fit_that_python_gives(fit, reference, file, target, options, model):
    reading = {
        "line100.csv": {"names": ["column1", "column2"]},
        "prostate.data": {"sep": "\t", "usecols": range(1, 10)},
        "winequality-red.csv": {"sep": ";"},
    }
    table = pd.read_csv(reference / file, **reading.get(file, {})).dropna()
    features = pd.get_dummies(table.drop(columns=target), prefix_sep="=", dtype=float)
    result = fit(reference / file, *options.split(), target=target)
    assert set(result["coef"]) == set(features)
    assert_same(result, model.fit(features[list(result["coef"])], table[target]), 1e-7)


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ("-m ols", linear_model.LinearRegression()),
        ("-m ridge --alpha 3", linear_model.Ridge(3)),
        ("-m ridge", linear_model.RidgeCV(np.logspace(-6, 8, 57))),
        ("-m lasso --cv 3", linear_model.LassoCV(cv=3, tol=1e-12)),
        (
            "-m elastic-net --alpha .2 --l1-ratio .8",
            linear_model.ElasticNet(0.2, l1_ratio=0.8, tol=1e-12),
        ),
    ],
)
def test_weighted_fits_and_scores_are_scikit_learns(fit, options, peer):
    result, w = fit(WEIGHTED, "--weights", "w", *options.split()), weights_for(y)
    fitted = peer.fit(X, y, sample_weight=w).predict(X)
    assert_same(result, peer, 1e-4)
    expected = {
        "rows": len(y),
        "r2": metrics.r2_score(y, fitted, sample_weight=w),
        "rmse": metrics.root_mean_squared_error(y, fitted, sample_weight=w),
    }
    assert result["scores"] == {"train": pytest.approx(expected, rel=1e-4)}


def test_degree_features_and_standardize(fit):
    options = "--features c,a --degree 2 -m ridge --alpha 2 --standardize"
    result = fit(TABLE, *options.split())
    assert list(result["coef"]) == ["c", "a", "c^2", "c a", "a^2"]
    assert_same(result, jaxreg.Ridge(2, degree=2, standardize=True).fit(X[:, [2, 0]], y))


def test_held_out_rows_are_scored_and_not_fitted(fit):
    # Each row has a bit of its own, so a mean tells which rows it is over.
    table = "x,y\n" + "".join(f"0,{2**i}\n" for i in range(20))
    result = fit(table, "--test-size", 0.25, "--plot", "fit.png")
    held_out = [2**i for i in range(20) if not round(15 * result["intercept"]) & 2**i]
    assert len(held_out) == result["scores"]["test"]["rows"] == 5
    errors = np.array(held_out) - result["intercept"]
    assert result["scores"]["test"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert fit(table, "--test-size", 0.25, "--seed", 1)["intercept"] != result["intercept"]
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")


def test_a_large_table_is_streamed_to_the_same_fit(fit, monkeypatch):
    table = pd.concat([FRAME] * 20).assign(kind=np.resize(["u", "v", "w", None], 1200), w=2.0)
    options = "-m ridge --alpha 9 --weights w --drop-missing --test-size 0.3"
    whole = fit(table.to_csv(), *options.split())
    monkeypatch.setattr("jaxreg.cli.data.MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(rows, "BLOCK_CELLS", 0)
    monkeypatch.delattr("jaxreg.cli.data.Data.whole")
    streamed = fit(table.to_csv(), *options.split())
    assert streamed["coef"] == pytest.approx(whole["coef"], rel=1e-9)
    assert streamed["scores"]["test"] == pytest.approx(whole["scores"]["test"], rel=1e-9)
    for model, peer in (
        ("lasso", jaxreg.LassoCV()),
        ("ridge", jaxreg.RidgeCV(np.logspace(-6, 8, 57), cv=5)),
    ):
        assert_same(fit(TABLE, "-m", model), peer.fit_stream([(X, y)]))


@pytest.mark.parametrize("target", [y + 1e9, X @ np.arange(5.0)], ids=["far from zero", "exact"])
def test_a_large_plain_file_is_fitted_and_scored_as_it_is_read(fit, monkeypatch, target):
    table = pd.concat([FRAME.assign(y=target, w=weights_for(y))] * 10).to_csv(sep=";", decimal=",")
    expected = fit(table, "--weights", "w")
    monkeypatch.setattr("jaxreg.cli.plain.LEAST_BYTES", 0)
    monkeypatch.setattr("jaxreg.cli.tables.source.BLOCK_CELLS", 0)
    monkeypatch.delattr(jaxreg.cli.fit, "read_data")
    result = fit(table, "--weights", "w", "--save", "model")
    assert result["coef"] == pytest.approx(expected["coef"], abs=1e-6)
    assert result["scores"]["train"] == pytest.approx(
        expected["scores"]["train"], abs=1e-12, rel=1e-6
    )
    assert list(jaxreg.load("model").feature_names_in_) == NAMES


def test_a_solver_that_stops_short_reports_and_exits_with_3(jaxreg_):
    command = "fit - -t y --solver bgd --max-iter 1 --json"
    result = jaxreg_(*command.split(), stdin=TABLE, code=3)
    assert json.loads(result.stdout)["converged"] is False
    assert "max_iter=1" in result.stderr


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--alpha 1", 2, "--alpha does not apply"),
        ("-m lasso --l1-ratio 1", 2, "--l1-ratio does not apply"),
        ("-m lasso --alpha nan", 2, "not a finite number"),
        ("-m lasso --alpha 1 --cv 3", 2, "do not go with --alpha"),
        ("--features a,y", 2, "different columns"),
        ("--save table.csv", 2, "overwritten"),
        ("--save nowhere/model", 2, "no folder"),
        ("--plot fit.xyz", 2, "must end in"),
        ("--encoding none", 2, "unknown encoding"),
        ("--features z", 1, "no column is named 'z'"),
        ("--weights a", 1, "a weight cannot be negative"),
        ("--test-size 0.999", 1, "leaves none"),
        ("--degree 500", 1, "degree=500"),
    ],
)
def test_impossible_options(fit, options, code, message):
    assert message in fit(TABLE, *options.split(), code=code)


def test_an_interrupt_exits_with_130(fit, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(jaxreg.cli.fit, "fitted", interrupt)
    assert "interrupted" in fit(TABLE, code=130)


def test_predict_matches_columns_by_name_and_keeps_the_encoding(jaxreg_, fit):
    table = FRAME.assign(kind=np.resize(["u", "v", "w"], len(y)))
    fit(table.to_csv(), "-m", "ridge", "--alpha", 1, "--degree", 2, "--save", "model")
    encoded = pd.get_dummies(table.drop(columns="y"), prefix_sep="=", dtype=float)
    expected = jaxreg.Ridge(degree=2).fit(encoded, y).predict(encoded)
    np.testing.assert_allclose(jaxreg.load("model").predict(encoded), expected)

    new = table[table.kind != "u"].iloc[::-1, ::-1].drop(columns="y").assign(note="#unused")
    jaxreg_("predict", "model", "-", "-o", "out.csv", stdin=new.to_csv(sep=";", decimal=","))
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected[new.index])
    unseen = jaxreg_("predict", "model", "-", stdin=new.replace("v", "x").to_csv(), code=1)
    assert "column 'kind', row 2: 'x' is not among" in unseen.stderr
    assert unseen.stdout == ""
    assert (
        "named 'c'"
        in jaxreg_("predict", "model", "-", stdin=new.drop(columns="c").to_csv(), code=1).stderr
    )


@pytest.mark.parametrize("table", ["x,z\n1,0\n,0\n,\n4,0\n,\n\n", 'x\n1\n""\n\n4\n\n'])
def test_predict_never_shifts_a_row(jaxreg_, fit, table):
    fit("x,y\n0,0\n1,2\n", "--save", "model")
    assert "--allow-missing" in jaxreg_("predict", "model", "-", stdin=table, code=1).stderr
    output = jaxreg_("predict", "model", "-", "--allow-missing", stdin=table).stdout
    np.testing.assert_allclose(numbers(output).prediction, [2, np.nan, np.nan, 8, np.nan])


def test_one_column_of_decimal_commas_is_not_taken_for_row_names(jaxreg_, fit):
    fit("x,y\n0,0\n1,2\n", "--save", "model")
    assert "--separator" in jaxreg_("predict", "model", "-", stdin="x\n1,5\n2,5\n", code=1).stderr
    output = jaxreg_("predict", "model", "-", "--separator", ";", stdin="x\n1,5\n2,5\n").stdout
    np.testing.assert_allclose(numbers(output).prediction, [3, 5])


def test_predict_takes_models_from_python(jaxreg_):
    model = jaxreg.Ridge().fit(X, np.c_[y, -y])
    jaxreg.save(model, "model")
    assert "--features" in jaxreg_("predict", "model", "-", stdin=TABLE, code=2).stderr
    output = jaxreg_("predict", "model", "-", "--features", "a,b,c,d,e", stdin=TABLE).stdout
    np.testing.assert_allclose(numbers(output), model.predict(X), rtol=1e-13)
    Path("model").write_text(TABLE)
    assert "damaged" in jaxreg_("predict", "model", "-", stdin=TABLE, code=1).stderr


def test_compare_races_on_the_problem_that_fit_solves(jaxreg_):
    options = "-t y -m ridge --alpha 7 --standardize --weights w --solver auto --solver bgd --json"
    output = jaxreg_("compare", "-", *options.split(), "--plot", "race.png", stdin=WEIGHTED).stdout
    result, w = json.loads(output), weights_for(y)
    model = jaxreg.Ridge(7, standardize=True).fit(X, y, w)
    variance = np.diag(np.cov(X.T, aweights=w, ddof=0))
    least = (w @ (y - model.predict(X)) ** 2 + 7 * variance @ model.coef_**2) / (2 * w.sum())
    assert result["optimum"] == pytest.approx(least)
    gaps = result["runs"]["bgd"]["gaps"]
    assert len(gaps) == 30
    assert gaps[-1] < 1e-6 < gaps[0]
    assert Path("race.png").exists()


def test_info(jaxreg_):
    assert version("jax") in jaxreg_("info").stdout


def test_demo(jaxreg_):
    output = jaxreg_("demo").stdout
    for model in ("least squares", "ridge", "lasso", "elastic net"):
        (line,) = (line for line in output.splitlines() if line.startswith(model))
        exact, *descents = map(float, line.removeprefix(model).split())
        assert descents == pytest.approx([exact] * 3, abs=0.01)
    assert "Gradient check passed" in output
    assert Path("jaxreg-demo.png").exists()


@pytest.mark.parametrize(
    ("arguments", "text"),
    [("--help", "predict"), ("fit --help", "--target"), ("--version", version("jaxreg"))],
)
def test_help_imports_nothing_heavy(arguments, text):
    command = [sys.executable, "-X", "importtime", "-m", "jaxreg", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert text in done.stdout
    assert "click" in imported
    assert not imported & {"jax", "numpy", "sklearn", "duckdb", "matplotlib"}


@pytest.mark.parametrize("model", ["ols", "ridge", "lasso", "elastic-net"])
def test_a_plain_fit_reports_what_the_estimator_would_without_importing_it(fit, model):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 2, (40, 4)), columns=[*"abwy"]).assign(kind=[*"pq"] * 20)
    options = f"--model {model} --weights w --test-size 0.2" + " --alpha 0.01" * (model != "ols")
    saved = fit(table.to_csv(index=False), *options.split(), "--save", "model")
    command = f"-X importtime -m jaxreg fit table.csv --target y --json {options}".split()
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert not {line.split("|")[-1].strip() for line in done.stderr.splitlines()} & {
        "sklearn",
        "pandas",
    }
    flat, wanted = (pd.json_normalize(each).iloc[0] for each in (json.loads(done.stdout), saved))
    assert dict(flat) == pytest.approx(dict(wanted), abs=1e-12)
