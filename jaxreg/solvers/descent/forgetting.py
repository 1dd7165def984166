"""A bound on the descents' compiled code: some 13 MB a shape, of which JAX would keep thousands."""

import jax

from jaxreg.solvers.descent import certificate, passes, task

MOST_SHAPES = 32
_shapes: set[tuple[tuple[int, ...], ...]] = set()


def make_room_for(new: task.Task) -> None:
    """Drop all of the descents' programs if this task's shape is one too many."""
    shape = tuple(leaf.shape for leaf in jax.tree.leaves((new.rows, new.terms)))
    if shape not in _shapes and len(_shapes) >= MOST_SHAPES:
        _shapes.clear()
        for module in (certificate, passes, task):
            for function in list(vars(module).values()):
                if hasattr(function, "clear_cache"):
                    function.clear_cache()
    _shapes.add(shape)
