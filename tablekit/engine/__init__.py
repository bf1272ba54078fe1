"""Fitting a model: its equations, their solvers, and the choice of `lam` and `k`."""
