"""The statistics of many instruments, which have no dense column each."""

from dataclasses import replace

import numpy as np

from orthostat.core.rows import TINY, Array
from orthostat.data.sample import Sample
from orthostat.designs.instrument.controls import Controls, lines
from orthostat.designs.instrument.equations import Errors, pairs_covariance
from orthostat.designs.instrument.leave_out import LeaveOut
from orthostat.designs.instrument.screening import Columns
from orthostat.designs.instrument.stages import Stages

# Instruments times draws of random signs. This many give the F to about 1%.
SIGNED_COLUMNS = 20_000
FEWEST_DRAWS = 10


def _errors(sample: Sample, parameters: int, leave_out: LeaveOut) -> Errors:
    """A judge's residuals add up to zero, so clusters that hold whole judges would show no noise at all."""
    return Errors(sample if leave_out.nesting is None else replace(sample, clustering=None), parameters)


def effective_f(sample: Sample, columns: Columns, leave_out: LeaveOut) -> float:
    """With linear controls: t' P t over its mean if the instruments were noise, for their projection P.

    That mean is the sum over clusters of v' P v, for the first stage's residual v. For a wide factor, it is found by
    giving the clusters random signs.
    """
    controls = Controls(sample, lines(sample), levels=True)
    errors = _errors(sample, controls.parameters, leave_out)
    treatment = controls.residual(sample.t * 1.0)
    if not columns.wide:
        return Stages(errors, columns.names, controls.residual(columns.dense), treatment, sample.y).effective_f

    predicted = leave_out.in_sample(treatment[None])[0]
    residual = treatment - predicted
    batches = leave_out.signs(draws=max(SIGNED_COLUMNS // columns.count, FEWEST_DRAWS))
    by_chance = np.concatenate([leave_out.in_sample(signs * residual) ** 2 @ sample.weight for signs in batches])
    # The sandwich of one unit term is its small-sample factor.
    factor = errors.covariance(np.eye(1, len(sample)), columns.count).item()
    return float(predicted**2 @ sample.weight / (factor * by_chance.mean() + TINY))


def jackknife_j(sample: Sample, parameters: int, leave_out: LeaveOut, residual: Array) -> float:
    """Chao, Hausman, Newey, Swanson and Woutersen's k + sqrt(2k) e' G e / its standard error.

    It is about chi-squared if the instruments, learned from other rows, cannot predict the residual e.
    """
    predictable = (residual * leave_out(residual[None])[0]) @ sample.weight
    variance = pairs_covariance(_errors(sample, parameters, leave_out), leave_out, residual[None], residual).item()
    return max(leave_out.count + predictable * np.sqrt(2 * leave_out.count / (variance + TINY)), 0.0)
