"""QR with column pivoting, which stays on a card. JAX's own would call LAPACK on the host."""

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy.linalg
from jax import lax

from jaxreg._arrays import Array, ratio


def qr_with_pivots(A: Array) -> tuple[Array, Array, Array]:
    """Q, R and the order of A's columns in which each adds the most to those before it."""
    if isinstance(A, np.ndarray):
        return scipy.linalg.qr(A, mode="economic", pivoting=True)
    return lax.platform_dependent(A, cpu=_by_lapack, default=_by_projections)


def _by_lapack(A: Array) -> tuple[Array, Array, Array]:
    return jax.scipy.linalg.qr(A, mode="economic", pivoting=True)


def _by_projections(A: Array) -> tuple[Array, Array, Array]:
    """Gram-Schmidt finds the order, and QR without pivoting the factors."""
    size = A.shape[1]

    def choose(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, places = state
        lengths = jnp.linalg.norm(rest, axis=0)
        best = jnp.argmax(jnp.where(places == size, lengths, -1))
        direction = ratio(rest[:, best], lengths[best])
        return rest - jnp.outer(direction, direction @ rest), places.at[best].set(step)

    start = lax.stop_gradient(ratio(A, jnp.abs(A).max())), jnp.full(size, size)
    order = jnp.argsort(lax.fori_loop(0, min(A.shape), choose, start)[1]).astype(jnp.int32)
    return *jnp.linalg.qr(A[:, order]), order
