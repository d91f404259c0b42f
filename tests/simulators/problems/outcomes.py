"""Kinds of outcome. Each takes a standardized baseline and effect, the treatment and a noise level.

It returns the outcome, its mean without treatment, and the effect on its mean.
"""

import numpy as np
from scipy.special import expit, ndtr


def _additive(rng, baseline, effect, treated, errors):
    untreated = rng.uniform(0.7, 2) * baseline
    tau = rng.uniform(0, 1) + rng.uniform(0.5, 1) * effect
    return untreated + tau * treated + errors, untreated, tau


def normal(rng, baseline, effect, treated, noise):
    return _additive(rng, baseline, effect, treated, noise * rng.normal(size=len(treated)))


def uneven(rng, baseline, effect, treated, noise):
    """Normal errors whose spread grows with the baseline."""
    spread = 0.85 * noise * np.exp(0.4 * baseline.clip(-3, 3))
    return _additive(rng, baseline, effect, treated, spread * rng.normal(size=len(treated)))


def heavy_tailed(rng, baseline, effect, treated, noise):
    return _additive(rng, baseline, effect, treated, noise * rng.standard_t(3, len(treated)) / 3**0.5)


def _proportional(rng, baseline, effect):
    """Means without treatment, and the effect of a treatment that multiplies them."""
    untreated = np.exp(rng.uniform(0.4, 0.7) * baseline.clip(-3, 3))
    gain = rng.uniform(0.2, 0.5) + rng.uniform(0.05, 0.25) * effect.clip(-3, 3)
    return untreated, untreated * np.expm1(gain)


def earnings(rng, baseline, effect, treated, noise):
    """Zero for some, and otherwise lognormal."""
    untreated, tau = _proportional(rng, baseline, effect)
    working = rng.uniform(0.6, 0.9)
    spread = 0.6 * noise**0.5
    luck = (rng.random(len(treated)) < working) / working * rng.lognormal(-(spread**2) / 2, spread, len(treated))
    return (untreated + tau * treated) * luck, untreated, tau


def spending(rng, baseline, effect, treated, noise):
    """Gamma, and zero more often where the baseline is low."""
    untreated, tau = _proportional(rng, baseline, effect)
    buying = expit(1.5 + 0.7 * baseline.clip(-3, 3))
    luck = (rng.random(len(treated)) < buying) / buying * rng.gamma(3 / noise, noise / 3, len(treated))
    return (untreated + tau * treated) * luck, untreated, tau


def counts(rng, baseline, effect, treated, noise):
    """Negative binomial."""
    untreated, tau = (3 * values for values in _proportional(rng, baseline, effect))
    rate = (untreated + tau * treated) * rng.gamma(5 / noise, noise / 5, len(treated))
    return rng.poisson(rate), untreated, tau


def _binary(rng, link, index, shift, treated):
    untreated = link(index)
    tau = link(index + shift) - untreated
    return (rng.random(len(treated)) < untreated + tau * treated).astype(int), untreated, tau


def logit(rng, baseline, effect, treated, noise):
    return _binary(rng, expit, rng.uniform(-1.5, 0.5) + baseline / noise, 0.6 + 0.8 * effect, treated)


def probit(rng, baseline, effect, treated, noise):
    return _binary(rng, ndtr, rng.uniform(-1, 0.3) + 0.6 * baseline / noise, 0.4 + 0.5 * effect, treated)


ADDITIVE = (normal, normal, uneven, heavy_tailed)
