import contextlib
import dataclasses
import functools
import json
import os
import pickle
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn.base import clone

import jaxreg
from jaxreg import losses, penalties
from jaxreg.estimators import archive, saving
from tests.data_sets import H, h, synthetic

X, y = synthetic()
FRAME = pd.DataFrame(X, columns=["a", "é", "'", "\n", ""])
SAMPLES = Path(__file__).parent / "saved"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.jaxreg"


def reloaded(model, file, **options):
    jaxreg.save(model, file, **options)
    return jaxreg.load(file)


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        for key in ours:
            assert_identical(ours[key], theirs[key])
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_identical(*pair)
    elif isinstance(ours, functools.partial):
        assert_identical((ours.func, ours.keywords), (theirs.func, theirs.keywords))
    elif dataclasses.is_dataclass(ours):
        assert_identical(vars(ours), vars(theirs))
    elif hasattr(ours, "split") and not isinstance(ours, str):
        assert repr(ours) == repr(theirs)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


MODELS = [
    jaxreg.LinearRegression(),
    jaxreg.LinearRegression(degree=2),
    jaxreg.Ridge(0.1, bounds=(-np.inf, [1, 2, 3, 4, np.inf]), standardize=True),
    jaxreg.Lasso(0.1, penalty_factor=np.arange(5.0), solver=jaxreg.Exact(tol=1e-10)),
    jaxreg.ElasticNet(np.float32(0.1), degree=2),
    jaxreg.RidgeCV(store_cv_results=True),
    jaxreg.LassoCV(alphas=5, cv=model_selection.KFold(3, shuffle=True, random_state=1)),
    jaxreg.ElasticNetCV(alphas=5, l1_ratio=[0.5, 1], rule="1se"),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize(
    ("rows", "targets"), [(FRAME, y), (X.astype("f4"), np.c_[y, -y])], ids=["frame", "float32"]
)
def test_all_is_kept_and_predictions_are_bit_for_bit_the_same(file, model, rows, targets):
    model = clone(model).fit(rows, targets)
    loaded = reloaded(model, file)
    assert_identical(loaded, model)
    assert loaded.predict(rows).tobytes() == model.predict(rows).tobytes()


@pytest.mark.parametrize(
    "parameters",
    [
        {"loss": losses.huber(0.3), "penalty": penalties.elastic_net(np.arange(5.0), 0.2)},
        {"loss": losses.log_cosh, "penalty": penalties.group_lasso(0.1, list("aabbc"))},
        {"solver": jaxreg.BGD(0.1, tol=None, moments=False, record_params=True)},
        *({"solver": kind(seed=3)} for kind in (jaxreg.SGD, jaxreg.MBGD, jaxreg.SVRG, jaxreg.SAGA)),
    ],
)
def test_built_in_solvers_losses_and_penalties(file, parameters):
    model = jaxreg.LinearRegression(**parameters)
    assert_identical(reloaded(model, file), model)


@pytest.mark.parametrize("name", saving.SPLITTERS)
def test_splitters(file, name):
    arguments = {"LeavePGroupsOut": [2], "LeavePOut": [2], "PredefinedSplit": [[0, 1, 1]]}
    model = jaxreg.LassoCV(cv=getattr(model_selection, name)(*arguments.get(name, [])))
    assert_identical(reloaded(model, file), model)


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_a_random_state_goes_on_where_it_was(file, make):
    (random := make(1)).normal()
    assert (
        reloaded(jaxreg.Lasso(random_state=random), file).random_state.normal() == random.normal()
    )


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (jaxreg.Ridge(degree=2), "fit"),
        (jaxreg.LassoCV(alphas=5), "partial_fit"),
        (jaxreg.Ridge(solver=jaxreg.MBGD(batch_size=8)), "partial_fit"),
    ],
)
def test_partial_fit_carries_on_after_loading(file, model, start):
    model = getattr(clone(model), start)(X[:45], y[:45])
    loaded = reloaded(model, file)
    assert_identical(*(each.partial_fit(X[45:], y[45:]).coef_ for each in (loaded, model)))


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("loss", lambda prediction, y: (prediction - y) ** 4),
        ("penalty", penalties.custom(lambda coef: (coef**2).sum())),
        ("solver", jaxreg.BGD(optimizer=optax.adam(0.1))),
    ],
)
def test_code_is_left_out_only_on_request_and_is_missed(file, name, code):
    model = jaxreg.LinearRegression().fit(X, y).set_params(**{name: code})
    with pytest.raises(ValueError, match=rf"{name} cannot be saved.*omit=\['{name}'\]"):
        jaxreg.save(model, file)
    assert not file.exists()
    loaded = reloaded(model, file, omit=[name])
    assert_identical(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=f"{name} was not saved"):
        loaded.fit(X, y)


def test_a_subclass_is_not_saved_as_its_base(file):
    with pytest.raises(ValueError, match="model must be one of"):
        jaxreg.save(type("Ridge", (jaxreg.Ridge,), {})(), file)


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["numpy.save", "os.fsync", "os.replace"])
def test_a_failed_save_leaves_the_older_file_whole(file, monkeypatch, step, failure):
    def fail(*args, **kwargs):
        raise failure

    jaxreg.save(jaxreg.Ridge(), file)
    before = file.read_bytes()
    monkeypatch.setattr(step, fail)
    with pytest.raises(type(failure)):
        jaxreg.save(jaxreg.Ridge().fit(X, y), file)
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_save_leaves_the_older_file_whole(file):
    jaxreg.save(jaxreg.Ridge(7), file)
    script = """
import os, sys, numpy
from jaxreg.estimators import archive
numpy.save = lambda *args, **kwargs: os.kill(os.getpid(), 9)
archive.write(sys.argv[1], "model", numpy.ones(3))
"""
    assert subprocess.run([sys.executable, "-c", script, file]).returncode == -signal.SIGKILL
    assert jaxreg.load(file).alpha == 7


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_again_keeps_a_link_and_the_mode(file):
    file.touch(0o600)
    (link := file.with_name("latest")).symlink_to(file)
    jaxreg.save(jaxreg.Ridge(7), link)
    assert (jaxreg.load(file).alpha, file.stat().st_mode & 0o777) == (7, 0o600)


def test_damage_never_gives_another_model(file):
    model = jaxreg.Lasso(0.1).fit(X, y)
    jaxreg.save(model, file)
    whole = file.read_bytes()
    for place in range(0, len(whole), 23):
        file.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="damaged"):
            jaxreg.load(file)
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with contextlib.suppress(ValueError):  # Some bytes of a zip archive say nothing.
            assert_identical(jaxreg.load(file), model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": archive.VERSION + 1}, "Upgrade"),
        ({"format": "jaxreg checkpoint"}, "it is a jaxreg checkpoint"),
        ({"contents": {"object": ["Fraction", {}]}}, "not a model"),
        ({"contents": {"dict": {"estimator": "Other"}}}, "not a model"),
    ],
)
def test_other_files_are_refused(file, change, message):
    document = {"format": "jaxreg model", "version": 1, "arrays": 0, "contents": None}
    with zipfile.ZipFile(file, "w") as written:
        written.writestr(archive.DOCUMENT, json.dumps(document | change))
    with pytest.raises(ValueError, match=message):
        jaxreg.load(file)


def test_a_pickle_is_refused(file):
    file.write_bytes(pickle.dumps(jaxreg.Ridge()))
    with pytest.raises(ValueError, match="not a model"):
        jaxreg.load(file)


@pytest.mark.parametrize("version", range(1, archive.VERSION + 1))
def test_a_file_of_each_format_version_still_loads(version):
    """The file holds RidgeCV([8], cv=2, degree=2), after partial_fit on H and h."""
    model = jaxreg.load(SAMPLES / f"version{version}.jaxreg")
    # The columns are orthogonal, so ridge shrinks by n / (n + alpha).
    np.testing.assert_allclose(model.predict(H), 10 + (h - 10) / 2)
    np.testing.assert_allclose(model.partial_fit(H, h).predict(H), 10 + (h - 10) * 2 / 3)
