"""Penalties on the coefficients. `alpha` is a number, or one number a feature.

>>> float(elastic_net(2.0, l1_ratio=0.5)([3.0, -4.0]))
19.5
"""

from typing import Any

from jaxreg._checks import check_per_feature
from jaxreg.penalties.elastic import Penalty, elastic_net, l1, l2, soft_threshold
from jaxreg.penalties.groups import group_lasso
from jaxreg.penalties.own import Custom, custom

__all__ = [
    "Custom",
    "Penalty",
    "custom",
    "elastic_net",
    "group_lasso",
    "l1",
    "l2",
    "soft_threshold",
]


def check_penalty(penalty: Any, n_features: int) -> Penalty:
    """`None` is no penalty, and a plain function of the coefficients is a smooth one."""
    if penalty is None:
        return Penalty()
    if not callable(penalty):
        raise ValueError(
            "penalty must come from jaxreg.penalties, such as l1(0.1), or be a function of the "
            f"coefficients, got {penalty!r}"
        )
    if any(penalty is maker for maker in (l1, l2, elastic_net, group_lasso, custom)):
        raise ValueError(f"penalty={penalty.__name__} needs its arguments: call it first")
    if not isinstance(penalty, Penalty):
        penalty = custom(penalty)
    if isinstance(penalty, Custom):
        penalty.check(n_features)
    for term in (penalty.l1, penalty.l2):
        check_per_feature("the penalty's alpha", term, n_features)
    return penalty
