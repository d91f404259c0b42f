"""The default class, which grows a basis where the data call for it and then shrinks it.

    default     the steps, in order
    sieve       the same steps with series alone
    pilot       choose a basis on a sample, then fit it on all rows
    relevance   measure which variables matter
    series      propose lines and curves
    pairs       propose products of two variables
    links       propose curves of an index
    rules       propose thresholds, built from `edges`
    likelihood  the loss as a Gaussian likelihood, and the fit of a basis under it
    shrinkage   the prior, and the posterior that sets each penalty
    averaging   weigh classes by their evidence
    gates/      a second class, with no fixed basis, and how much of it to mix in
    tuning      every number that was chosen and not derived

Throughout, n counts rows, k outputs and p slopes. A piece's `strength` is the squared z statistic of what it
explains, and `evidence` is a log marginal likelihood.
"""

from orthostat.targets.auto.default import Auto
from orthostat.targets.auto.sieve import Additive, Sieve

__all__ = ["Additive", "Auto", "Sieve"]
