"""The default learner of nuisances: the default class's smooth terms, and whatever else the residuals call for.

    default      the steps, in order
    search       which pieces to add, given the probes' clues
    clusters     which rows and variables can be searched as if independent
    probes       cheap tests of the residuals, on grids, against products and between neighbours
    waves        periodic pieces
    products     products of three and four variables
    slopes       a slope for each level of a factor
    proportions  a contrast in proportion to the baseline
    metric       a kernel that learns its directions and its scale
    boxes        stepwise regression on boxes, with `stepwise` to choose among them

Each file's tuning numbers stand at its head.
"""

from orthostat.targets.learner.default import Learner

__all__ = ["Learner"]
