"""The data as solvers see it: blocks of rows, their moments, and polynomial terms."""
