"""Paths, folds and the choice of alpha."""
