"""Estimates, standard errors and tests."""
