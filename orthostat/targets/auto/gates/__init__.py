"""A class with no fixed basis: f(x) = lines + sum_k b_k * (a product of a few gates), averaged over its posterior.

A gate is a step, hinge, bump or the like, along one variable or along a direction. Products of steps are the leaves
of trees, sums of oblique gates are a neural network, and products of bumps are a kernel's, so the data choose among
all of these, and the number of terms grows with the rows. Markov chains draw the gates. The coefficients b are
Gaussian, and are integrated out.

    terms       gates and their products
    regression  the evidence for one more term, given the others
    state       what a chain holds, and the prior
    catalogue   gates and products drawn from the prior, screened many at a time
    moves       add, drop and exchange terms and gates
    turning     move a gate's direction
    chain       run a chain, and keep its draws
    coordinates what gates act on
    inputs      from a problem to a chain's observations
    average     fit the draws to all rows, and average them
    mixture     decide how long to search, and mix the average with the default's expansion
    tuning      every number that was chosen and not derived

The prior of a term given the others is stated directly, and some moves are only nearly reversible. So the draws are
close to a posterior but not exactly one, and their calibration is measured in the benchmarks.
"""
