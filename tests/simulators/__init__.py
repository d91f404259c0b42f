"""Simulated data with a known truth, one module for each research design."""
