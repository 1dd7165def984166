"""Row-sharded arrays on four CPU devices. Run by test_devices.py."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from sklearn.base import clone

import jaxreg
from jaxreg.data import device_moments, device_pass, placement
from jaxreg.data.dataset import Dataset
from jaxreg.data.rows import Borrowed
from jaxreg.data.spread_rows import rows_where_they_lie
from jaxreg.solvers.descent import passes
from tests.data_sets import synthetic
from tests.devices.cases import CASES, DESCENTS, assert_same, outcome, tall
from tests.devices.lowering import faults, lowered_for_cuda

ONLY_OTHER_KERNELS = {"qr", "polynomial", "weights", "wide ridge"}
"""as_on_a_card.py runs these in several blocks. Here each would compile four times more."""


def sharded(arrays, shape=(4,), spec=("a",)):
    mesh = jax.make_mesh(shape, tuple("ab"[: len(shape)]))
    with jax.enable_x64(True):
        return [
            jax.device_put(a, NamedSharding(mesh, PartitionSpec(*spec[: a.ndim]))) for a in arrays
        ]


def addresses(array):
    return {shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards}


@pytest.mark.parametrize("name", [name for name in CASES if name not in ONLY_OTHER_KERNELS])
def test_four_devices_give_the_fit_of_one(name, monkeypatch):
    model, make = CASES[name]
    arrays, read = sharded(make()), set()
    for module, program in (device_pass, "_run"), (device_moments, "_products"):
        run = getattr(module, program)

        def spy(piece, *rest, run=run):
            read.update(addresses(piece.X))
            return run(piece, *rest)

        monkeypatch.setattr(module, program, spy)
    if not name.startswith("wide"):  # Those fits copy the features that they work on.
        monkeypatch.delattr(device_pass, "copy_of_features")
    with jax.set_mesh(arrays[0].sharding.mesh):
        found = clone(model).fit(*arrays)
    assert_same(outcome(found), outcome(clone(model).fit(*make())))
    # A descent at a given rate may make no pass but its own.
    assert read == addresses(arrays[0]) or (name in DESCENTS and not read)


def test_only_gradients_cross_between_devices(monkeypatch):
    """MBGD takes batches, and after each pass also the mean over all rows that BGD steps on."""
    (model, make), advance, texts = CASES["mbgd"], passes.advance, []
    arrays = sharded(make())

    def spy(task, *rest):
        assert addresses(task.rows.X) == addresses(arrays[0])
        texts.append(advance.lower(task, *rest).compile().as_text())
        return advance(task, *rest)

    with lowered_for_cuda() as programs:
        clone(model).fit(*arrays)
    assert [(name, faults(text)) for name, text in programs if faults(text)] == []
    monkeypatch.setattr(passes, "advance", spy)
    clone(model).fit(*arrays)
    crossing = re.findall(r"= (.*?) (?:all-[\w-]+|collective-[\w-]+|reduce-scatter)\(", texts[0])
    shapes = set(re.findall(r"\[([\d,]*)\]", " ".join(crossing)))
    assert "6" in shapes
    assert shapes <= {"", "6"}


@pytest.mark.parametrize("spec", [("b",), (("b", "a"),), ("a", "b"), (None, "a"), ()], ids=str)
def test_any_sharding_is_accepted(spec):
    X, y = tall()
    (placed,), expected = sharded([X], (2, 2), spec), jaxreg.Lasso(0.1).fit(X, y)
    model = jaxreg.Lasso(0.1).fit(placed, y)
    assert_same(outcome(model), outcome(expected))
    if len(spec) == 1:
        assert addresses(placement.by_rows(placed)) <= addresses(placed)


def test_predictions_lie_beside_their_rows():
    X, y = tall()
    model, (placed, rows) = jaxreg.Ridge().fit(X, y), sharded((X, y), (2, 2), ("b", "a"))
    predictions = model.predict(placed)
    assert predictions.sharding.is_equivalent_to(rows.sharding, 1)
    assert_allclose(predictions, model.predict(X), rtol=1e-12)


def test_the_functions_and_streams_take_sharded_rows():
    X, y = tall()
    arrays = sharded((X, y))
    assert_allclose(jaxreg.path(*arrays, alphas=10).coefs, jaxreg.path(X, y, alphas=10).coefs, 1e-8)
    model = jaxreg.Ridge().fit_stream([arrays, arrays])
    assert_same(outcome(model), outcome(jaxreg.Ridge(0.5).fit(X, y)))


@pytest.mark.parametrize("name", ["least squares", "own gradient"])
def test_a_bad_value_is_located(name):
    X, y = tall()
    X[333, 2] = np.nan
    with pytest.raises(ValueError, match=r"X contains NaN at X\[333, 2\]"):
        clone(CASES[name][0]).fit(*sharded((X, y)))


def test_a_descent_leaves_rows_that_outgrow_the_card_on_the_host(monkeypatch):
    X, y = synthetic(30_000, 5)
    monkeypatch.setattr(placement, "has_room", lambda device, n_bytes: False)
    monkeypatch.setattr(placement, "is_host", lambda device: device.id == 0)
    with jax.default_device(jax.devices()[1]), jax.enable_x64(True):
        rows = rows_where_they_lie(Dataset(X, y[:, None]), None, dense=False, whole_batches=False)
    assert isinstance(rows.X, Borrowed)
    assert rows.X.flat.device == jax.devices()[0]
