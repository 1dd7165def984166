import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxreg._arrays import full_precision
from jaxreg.data import rows as module
from jaxreg.data.dataset import Dataset
from jaxreg.data.rows import Borrowed, Rows
from tests.compiling import compilations

N_ROWS = 301
ORDER = np.random.default_rng(0).permutation(N_ROWS)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, numbers in {"WORTH_BORROWING": 0, "CACHED_BLOCK": 64, "GATHER": 200}.items():
        monkeypatch.setattr(module, name, numbers)
    with full_precision():
        yield


def placed(X, offset):
    """A read-only copy that starts `offset` bytes past an aligned address."""
    memory = np.empty(X.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    copy = memory[start : start + X.nbytes].view(X.dtype).reshape(X.shape)
    copy[:] = X
    copy.flags.writeable = False
    return copy


def matrix(width, dtype=float):
    return np.random.default_rng(0).uniform(0, 100, (N_ROWS, width)).astype(dtype)


def rows_of(X):
    return Rows.of(Dataset.checked(X, np.arange(N_ROWS)), None)


@jax.jit
def read(rows):
    def means(batch):
        return batch.y @ batch.X / len(batch.y)

    parts = jax.lax.map(lambda part: rows.mean(means, part, 3), jnp.arange(3))
    return rows.take(ORDER).X, rows.take(np.arange(50, 60)).X, parts.sum(axis=0)


def assert_reads(X):
    shuffled, inner, mean = read(rows_of(X))
    assert_array_equal(shuffled, X[ORDER])
    assert_array_equal(inner, X[50:60])
    assert_allclose(mean, np.arange(N_ROWS) @ X.astype(float) / N_ROWS, rtol=1e-13)


@pytest.mark.parametrize(("width", "dtype"), [(1, "f8"), (3, "f4"), (20, "f8")])
@pytest.mark.usefixtures("on_the_host")
def test_rows_are_borrowed_at_every_alignment_by_one_program(width, dtype):
    X = matrix(width, dtype)
    assert_reads(X)
    with compilations() as compiled:
        for offset in range(0, 64, X.itemsize):
            copy = placed(X, offset)
            assert_reads(copy)
            assert isinstance(view := rows_of(copy).X, Borrowed)
            assert 0 <= view.flat.unsafe_buffer_pointer() - copy.ctypes.data < 64
    assert not compiled


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X[::-1],
        lambda X: X.astype(">f8"),
        lambda X: placed(X, 3),
        lambda X: X.astype(np.int16),
        lambda X: X > 50,
    ],
    ids=["fortran", "strided", "reversed", "big-endian", "odd address", "integers", "booleans"],
)
def test_any_layout_reads_the_same(arrange):
    assert_reads(arrange(matrix(20)))


@pytest.mark.parametrize("batch_size", [1, 7, 64, N_ROWS])
def test_a_fold_visits_each_row_once_in_order(batch_size):
    def step(seen, batch, notes):
        return seen + len(batch.y), notes + batch.X[:, 0] + seen + jnp.arange(len(batch.y))

    X, notes = matrix(3), np.arange(N_ROWS) / 2
    seen, new = jax.jit(lambda rows, notes: rows.fold(step, 0, ORDER, batch_size, notes))(
        rows_of(X), notes
    )
    assert seen == N_ROWS
    assert_allclose(new, notes + X[:, 0] + np.argsort(ORDER))
