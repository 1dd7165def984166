"""`save` and `load`, and the list of what a saved model may hold."""

import dataclasses
import os
from collections.abc import Collection
from typing import Any, NoReturn

from sklearn import model_selection

from jaxreg import losses
from jaxreg.data.polynomial import Expansion
from jaxreg.estimators import archive
from jaxreg.estimators.cross_validated import ElasticNetCV, LassoCV
from jaxreg.estimators.encoding import NotData, encode
from jaxreg.estimators.linear import ElasticNet, Lasso, LinearRegression, Ridge
from jaxreg.estimators.ridge_cv import RidgeCV
from jaxreg.estimators.streams.state import STATE_TYPES
from jaxreg.model import Params
from jaxreg.penalties import Penalty
from jaxreg.penalties.groups import group_prox, group_value
from jaxreg.penalties.own import Custom
from jaxreg.selection.validation import Curve
from jaxreg.solvers.descent.methods import BGD, MBGD, SAGA, SGD, SVRG
from jaxreg.solvers.exact.method import Exact
from jaxreg.solvers.solution import CentredPolynomial, History


@dataclasses.dataclass(frozen=True, repr=False)
class Omitted:
    """Stands for a parameter that was left out of a saved model, and fails when it is used."""

    name: str

    def __repr__(self) -> str:
        return f"<{self.name} was not saved: supply it again with set_params({self.name}=...)>"

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(repr(self).strip("<>"))


ESTIMATORS = archive.by_name(
    [LinearRegression, Ridge, Lasso, ElasticNet, RidgeCV, LassoCV, ElasticNetCV]
)
SPLITTERS = (
    *("GroupKFold", "GroupShuffleSplit", "KFold", "LeaveOneGroupOut", "LeaveOneOut"),
    *("LeavePGroupsOut", "LeavePOut", "PredefinedSplit", "RepeatedKFold", "ShuffleSplit"),
    *("StratifiedKFold", "TimeSeriesSplit"),
)
TYPES = (
    *(BGD, Exact, MBGD, SAGA, SGD, SVRG),
    *(losses.half_squared_error, losses.Huber, losses.log_cosh, losses.squared_error),
    *(Custom, Penalty, group_prox, group_value),
    *(CentredPolynomial, Curve, Expansion, History, Omitted, Params),
    *STATE_TYPES,
    *(getattr(model_selection, name) for name in SPLITTERS),
)
"""Their names, and those of their fields, are part of the format."""


def save(model: Any, path: str | os.PathLike[str], *, omit: Collection[str] = ()) -> None:
    """Write an estimator, with its parameters and all that it has learned.

    The file is replaced in one step, so a save that fails leaves the older one whole.

    Args:
        model: Any of jaxreg's estimators, fitted or not.
        path: The file to write.
        omit: Parameters to leave out. One that is code, such as your own loss or an Optax
            optimiser, cannot be saved and must be named here. The loaded model predicts as
            before, and needs the parameter again to fit.
    """
    if ESTIMATORS.get(type(model).__name__) is not type(model):
        raise ValueError(f"model must be one of {', '.join(ESTIMATORS)}, got {type(model)}")
    parameters = model.get_params(deep=False)
    omit = [omit] if isinstance(omit, str) else omit
    if unknown := set(omit) - set(parameters):
        raise ValueError(f"omit must name parameters of the model, got {sorted(unknown)}")
    values = vars(model) | {name: Omitted(name) for name in omit}
    for name, value in values.items():
        try:
            encode(value, [], archive.by_name(TYPES))
        except NotData as error:
            remedy = f"Pass omit=[{name!r}] to save the rest" if name in parameters else "Delete it"
            raise ValueError(
                f"{name} cannot be saved without pickle, because it holds {error}. {remedy}."
            ) from None
    contents = {
        "estimator": type(model).__name__,
        "parameters": {name: values.pop(name) for name in parameters},
        "attributes": values,
    }
    archive.write(path, "model", contents, TYPES)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote. Loading runs no code from the file.

    Raises:
        ValueError: The file is damaged, is no saved model, or has a newer format.
    """
    contents = archive.read(path, "model", TYPES)
    try:
        model = ESTIMATORS[contents["estimator"]](**contents["parameters"])
        model.__dict__.update(contents["attributes"])
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{os.fspath(path)!r} is not a model that this jaxreg can read ({error!r})"
        ) from error
    return model
