"""Solvers for the squared loss that reach the optimum in a few matrix factorisations."""
