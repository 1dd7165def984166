"""Figures of fits, descents and the choice of alpha, drawn with Matplotlib.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from jaxreg.plot.descents import comparison, convergence, gradient_check, trajectory
from jaxreg.plot.fits import fit, predictions, residuals
from jaxreg.plot.shrinkage import coefficient_path, coefficients, cv_curve

__all__ = [
    "coefficient_path",
    "coefficients",
    "comparison",
    "convergence",
    "cv_curve",
    "fit",
    "gradient_check",
    "predictions",
    "residuals",
    "trajectory",
]
