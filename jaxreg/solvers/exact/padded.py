"""The compiled active-set kernel for few features, on a few padded sizes."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._arrays import Array
from jaxreg.data.blocks import padded_size
from jaxreg.data.moments import Moments
from jaxreg.data.threads import blas_for
from jaxreg.solvers.exact.active_set import Fit, solve_path
from jaxreg.solvers.quadratic import Gram, Quadratic, Terms


def solve_whole(
    moments: Moments, terms: Terms, alphas: np.ndarray, start: Array, tol: float, max_iter: int
) -> Fit:
    """Pad with features of zero variance, which stay at zero, and call the kernel."""
    size = len(start)
    padded = np.zeros((padded_size(size) + 7, padded_size(size)))
    padded[:size, :size] = moments.xx
    padded[-7:-1, :size] = *terms, moments.xy[:, 0], start
    padded[-1, :3] = moments.yy[0], tol, max_iter
    with blas_for(size**2):
        fits = np.asarray(_packed_kernel(padded, alphas))
    return Fit(fits[:, :size], fits[:, -3], fits[:, -2].astype(int), fits[:, -1].astype(int))


@jax.jit
def _packed_kernel(packed: Array, alphas: Array) -> Array:
    """One array in and one out, since each transfer costs as much as solving a small problem."""
    l1, l2, lower, upper, xy, start, numbers = packed[-7:]
    quadratic = Quadratic(Gram(packed[:-7]), xy, numbers[0])
    fit = solve_path(quadratic, Terms(l1, l2, lower, upper), alphas, start, numbers[1], numbers[2])
    return jnp.column_stack(fit)
