"""Bases and solvers that the target classes are built from."""
