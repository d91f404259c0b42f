"""Regression under a p-norm, with missing outcomes, or for another population."""
