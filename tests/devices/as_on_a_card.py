"""The route that a GPU takes, with a CPU device standing in for it. Run by test_devices.py."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose
from sklearn.base import clone

import jaxreg
from benchmarks import gpu
from jaxreg.data import dataset, device_moments, device_pass, fitted, placement
from jaxreg.data.columns import spaced_evenly
from jaxreg.data.dataset import Dataset
from jaxreg.penalties import l1, l2
from jaxreg.solvers.descent import setup
from tests.data_sets import synthetic, weights_for
from tests.devices.cases import DESCENTS, EXACT, assert_same, outcome, tall
from tests.devices.lowering import compiled_functions, faults, lowered_for_cuda
from tests.solvers import test_contract


@pytest.fixture(scope="module", autouse=True)
def programs():
    """All that these tests run is also lowered for CUDA. The last of them judges it."""
    functions = {function.__name__ for *_, function in compiled_functions()}
    with lowered_for_cuda() as programs:
        yield functions, programs


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(placement, "HOST_PLATFORMS", ())
    monkeypatch.setattr(dataset, "WORTH_SENDING", 0)
    monkeypatch.setattr(setup, "WORTH_A_LAUNCH", 0)


@pytest.fixture
def short_blocks(monkeypatch):
    for size in ("ROOMY_BLOCK", "CARD_BLOCK"):
        monkeypatch.setattr(device_pass, size, 128 * 7)
    monkeypatch.setattr(device_moments, "LEAST_SLICE", 16)


def on_card(arrays):
    with jax.enable_x64(True):
        return jax.device_put(arrays)


@pytest.fixture
def lying_there(card, monkeypatch):
    """Every X is on the card by the time that it is checked."""
    checked = Dataset.checked
    monkeypatch.setattr(Dataset, "checked", lambda X, *rest: checked(jax.device_put(X), *rest))


CONTRACT = {name: test for name, test in vars(test_contract).items() if name.startswith("test_")}
del CONTRACT["test_it_runs_under_jit_in_float32"]  # Traced code has only one route.
TestRowsOnTheCard, TestRowsSentToTheCard = (
    pytest.mark.usefixtures(fixture)(
        pytest.mark.parametrize("solver", solvers)(
            type("Contract", (), {name: staticmethod(test) for name, test in CONTRACT.items()})
        )
    )
    for fixture, solvers in (("lying_there", ["auto", "bgd", "mbgd"]), ("card", ["auto"]))
)


@pytest.mark.parametrize("name", EXACT)
def test_every_route_gives_the_hosts_fit(name, request, short_blocks):
    model, make = EXACT[name]
    expected = clone(model).fit(*make())
    request.getfixturevalue("card")
    arrays = on_card(make())
    found = clone(model).fit(*arrays)
    assert_same(outcome(found), outcome(expected))
    assert_allclose(found.predict(arrays[0]), expected.predict(make()[0]), rtol=1e-8)


@pytest.mark.parametrize("name", DESCENTS)
def test_small_steps_on_the_host_give_the_same_fit(name, request, monkeypatch):
    model, make = DESCENTS[name]
    expected = clone(model).fit(*make())
    request.getfixturevalue("card")
    monkeypatch.setattr(setup, "WORTH_A_LAUNCH", 2**15)
    assert_same(outcome(clone(model).fit(*on_card(make()))), outcome(expected))


@pytest.mark.parametrize("weighted", [False, True])
def test_one_program_finds_the_moments_of_each_run(card, short_blocks, weighted):
    X, y = synthetic(1003, 4)
    X[:, 0], X[:, 1] = X[:, 0] + 1e7, np.where(np.arange(1003) < 500, 0.1, 0.7)
    weights = weights_for(y) if weighted else None
    runs = [range(2), range(2, 500), range(500, 1003)]
    with jax.enable_x64(True):
        found = device_moments.device_moments(Dataset.checked(*on_card((X, y)), weights), runs)
    for run, moments in zip(runs, found, strict=True):
        shares = weights[run] if weighted else np.ones(len(run))
        wanted = np.cov(np.c_[X - X[0], y][run], rowvar=False, ddof=0, aweights=shares)
        assert_allclose(np.c_[moments.xx, moments.xy], wanted[:-1], atol=1e-13)
        assert_allclose(moments.x_mean, np.average(X[run], 0, shares), rtol=1e-12)
        assert (moments.weight, moments.xx[1, 1]) == (pytest.approx(shares.sum()), 0)


@pytest.mark.parametrize("name", ["folds", "leave one out", "wide lasso", "mbgd"])
def test_rows_sharded_over_a_single_card(name, request):
    model, make = (EXACT | DESCENTS)[name]
    expected = clone(model).fit(*make())
    request.getfixturevalue("card")
    with jax.enable_x64(True):
        arrays = jax.device_put(make(), NamedSharding(jax.make_mesh((1,), ("r",)), P("r")))
    assert_same(outcome(clone(model).fit(*arrays)), outcome(expected))


def test_a_misleading_sample_costs_no_digits(card):
    X, y = synthetic(64_000, 2)
    X[spaced_evenly(len(X)), 0] = 1e3
    with jax.enable_x64(True):
        data = Dataset.checked(*on_card((X, y)))
        assert device_moments.device_moments(data, [range(len(X))]) == [None]
        assert_allclose(data.moments().xx, np.cov(X.T, ddof=0), rtol=1e-11)


def test_the_lowering_check_sees_a_rounded_product_and_a_callback():
    def lowered(function):
        return jax.jit(function).lower(jnp.eye(2)).as_text()

    assert faults(lowered(lambda A: A @ A))
    assert faults(lowered(lambda A: jax.pure_callback(np.sin, A, A)))


def test_host_rows_cross_in_blocks_ahead_of_the_arithmetic(card, short_blocks, monkeypatch):
    X, y = synthetic(1000, 6)
    X, events, run = X.astype(np.float32), [], device_pass._run

    def launch(piece, *rest):
        events.append((piece.X.shape, piece.X.dtype))
        return run(piece, *rest)

    monkeypatch.setattr(device_pass, "_run", launch)
    monkeypatch.setattr(jax, "device_get", lambda result: events.append("wait") or result)
    moments = Dataset(X, y[:, None]).moments()
    block = ((128, 6), np.float32)
    assert events == 3 * [block] + 5 * ["wait", block] + 3 * ["wait"]
    assert_allclose(moments.xx, np.cov(X.T.astype(float), ddof=0), rtol=1e-12)


def test_predictions_are_made_in_blocks(monkeypatch):
    X, y = synthetic(403, 3)
    model = jaxreg.Ridge(degree=2).fit(X, y)
    monkeypatch.setattr(fitted, "CARD_BLOCK", 900)
    assert_allclose(model.predict(on_card(X)), model.predict(X), rtol=1e-12)


def test_float32_rows_are_added_up_in_float64(request):
    X, y = (np.float32(values + 1e4) for values in tall())
    expected = jaxreg.Lasso(0.01).fit(X.astype(float), y.astype(float)).coef_
    request.getfixturevalue("card")
    model = jaxreg.Lasso(0.01).fit(*on_card((X, y)))
    assert_allclose(model.coef_, expected, rtol=2e-7)
    assert model.coef_.dtype == model.predict(on_card(X)).dtype == np.float32


def test_the_gpu_benchmark_runs_and_agrees_with_its_plain_programs(card, capsys):
    with jax.enable_x64(True):
        gpu.race(640, 3, has_card=jax.default_backend() != "cpu")
    assert sum(line.startswith("| ") for line in capsys.readouterr().out.splitlines()) == 4


def test_every_kernel_lowers_for_cuda_at_full_precision_with_no_callback(card, programs):
    (functions, lowered), (X, y) = programs, synthetic()
    jaxreg.datasets.make_regression(8, 2)
    jaxreg.minimize(lambda x: x @ x, np.ones(2))
    jaxreg.bootstrap(X, y, 5000)
    jaxreg.Ridge(solver="mbgd").partial_fit(X, y)
    jaxreg.solve(X, y, loss=jaxreg.losses.log_cosh, penalty=lambda coef: coef @ coef)

    def traced(X, y, alpha):
        fits = (jaxreg.solve(X, y, penalty=penalty(alpha)) for penalty in (l1, l2))
        return sum(fit.params.coef.sum() for fit in fits)

    exported = jax.export.export(jax.jit(jax.value_and_grad(traced, 2)), platforms=["cuda"])
    lowered = [*lowered, ("traced", exported(X, y, 0.1).mlir_module())]
    assert [(name, faults(text)) for name, text in lowered if faults(text)] == []
    inner = re.findall(
        r"func\.func private @(\w+?)(?:_\d+)?\(", "".join(text for _, text in lowered)
    )
    never_run = functions - {name for name, _ in lowered} - set(inner)
    assert not never_run, "make a call above that runs these"
