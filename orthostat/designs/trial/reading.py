"""Read a trial's design: its strata, its units, and each arm's share of each stratum."""

from dataclasses import replace
from typing import Any

import numpy as np

from orthostat.core.rows import TINY, Array, Rows, group_sums
from orthostat.data.clusters import between_share
from orthostat.data.columns import distinct
from orthostat.data.dataset import FEWEST_ROWS, Dataset, assemble, build
from orthostat.data.roles import Roles
from orthostat.data.sample import Sample
from orthostat.data.strata import SMALL, Strata, group_means
from orthostat.designs.steps import read_roles
from orthostat.designs.trial.balance import joint_p_value
from orthostat.errors import OrthostatError, listing, warn
from orthostat.options import Call

# The z statistic at which the bias of weighted shares is beyond chance.
CLEAR_BIAS = 2.5
# The z statistic from which outcomes are taken to go with weights. A weaker tie leaves a bias below the error.
RELATED = 2
# Weights are taken to depend on the arm below this p-value. It is small because a false alarm lets a bias in too.
WEIGHTS_DIFFER = 0.001


def without_strata_terms(roles: Roles) -> Roles:
    """Controls made of the strata's columns alone have nothing left to adjust for."""
    if not roles.strata:
        return roles
    controls = roles.controls
    kept = [term for term in controls.terms if not set(controls.aliases(term).values()) <= set(roles.strata)]
    return replace(roles, controls=controls.keeping(kept))


def stratum_codes(sample: Sample, columns: tuple[str, ...]) -> Array:
    """A code for each combination of the columns' values. With no columns, all rows share one."""
    frame = sample.frame
    code = np.zeros(len(sample), int)
    for name in columns:
        levels = distinct(frame[name])
        code = np.unique(code * len(levels) + levels.get_indexer(frame[name]), return_inverse=True)[1]
    return code


def follows_clusters(sample: Sample, values: Array) -> bool:
    """Whether most of the variance of `values` lies between clusters."""
    return sample.cluster is not None and between_share(values, sample.cluster) > 0.5


def _units(sample: Sample, code: Array, arm: Array, arms: int) -> tuple[Array, bool, bool]:
    """Each row's unit; whether the units are independent; and whether they are clusters, or parts of them.

    A cluster that was assigned can still span strata, or have a few rows of another arm. Each part is then a unit.
    """
    rows = np.arange(len(sample))
    if sample.cluster is None:
        return rows, True, False
    cell = code * arms + arm
    parts = np.unique(sample.cluster * np.int64(cell.max() + 1) + cell, return_inverse=True)[1]
    if parts.max() + 1 == len(np.unique(sample.cluster)):
        return parts, len(sample.cluster_counts) == 1, True
    surprise = arm - group_means(arm[:, None], code, np.ones(len(sample)))[:, 0]
    return (parts, False, True) if follows_clusters(sample, surprise) else (rows, False, False)


def by_weight(sample: Sample, code: Array, arm: Array, arms: int) -> Strata:
    """The design, with each arm's share of its stratum's weight."""
    unit, independent, by_cluster = _units(sample, code, arm, arms)
    size = np.bincount(code[np.unique(unit, return_index=True)[1]])[code]
    shares = group_means(np.eye(arms)[arm], code, sample.weight)
    return Strata(code, arm, unit, size, sample.weight, shares, size >= SMALL, independent, by_cluster)


def _by_count(strata: Strata) -> Strata:
    mass = 1 / np.bincount(strata.unit)[strata.unit]
    shares = group_means(np.eye(strata.arms)[strata.arm], strata.code, mass)
    return replace(strata, mass=mass, shares=shares, centred=np.zeros(len(strata), bool))


def signed_weights(strata: Strata, weight: Array) -> Array:
    """n by contrasts: weight / share, adding up to 1 in the arm and to -1 in the baseline, in strata that have both."""
    inverse = weight / strata.shares[np.arange(len(strata)), strata.arm]
    both = (strata.shares[:, 1:] > 0) & (strata.shares[:, :1] > 0)
    treated = inverse[:, None] * both * np.equal.outer(strata.arm, np.arange(1, strata.arms))
    control = inverse[:, None] * both * (strata.arm == 0)[:, None]
    return treated / (treated.sum(0) + TINY) - control / (control.sum(0) + TINY)


def about_arm_means(signed: Array, values: Array) -> Array:
    """n by contrasts: `values` less their mean under the `signed` weights of the row's own side."""
    treated = np.maximum(signed, 0)
    control = np.maximum(-signed, 0)
    return values[:, None] - np.where(signed > 0, values @ treated, values @ control)


def _needs_counts(sample: Sample, weighted: Strata, counted: Strata) -> bool:
    """Whether the arms' shares should count units, where those differ in weight.

    Shares of the weight give the textbook's weighted mean in each cell, in which strata's levels cancel. But that is a
    ratio, and its bias, of up to cv(weight) sd(y) (1 / units in the cell - 1 / units in the stratum), does not fade as
    small strata are added. Shares of the units have no such bias, and let the levels in as noise. They are used if the
    bias could exceed the standard error; or half of it, if they cost little or the two estimates clearly differ.
    """
    first = weighted.first_rows
    stratum = weighted.code[first]
    unit_weight = np.bincount(weighted.unit, sample.weight)
    relative = unit_weight / group_means(unit_weight[:, None], stratum, np.ones(len(first)))[:, 0]
    counts = weighted.counts
    smallest_cell = np.where(counts > 0, counts, np.inf).min(1)[stratum]
    most_bias = relative.std() * np.average(1 / smallest_cell - 1 / weighted.size[first], weights=unit_weight)
    textbook = signed_weights(weighted, sample.weight)
    error = np.sqrt(min(np.square(np.bincount(weighted.unit, column)).sum() for column in textbook.T))
    if not error / 2 < most_bias <= error:
        return bool(most_bias > error)

    unbiased = signed_weights(counted, sample.weight)
    for ours, theirs, y in zip(unbiased.T, textbook.T, about_arm_means(unbiased, sample.y).T):
        gaps = np.bincount(weighted.code, (ours - theirs) * y)
        noise = np.linalg.norm(gaps)
        if noise < np.linalg.norm(np.bincount(weighted.code, theirs * y)) or abs(gaps.sum()) > CLEAR_BIAS * noise:
            return True
    return False


def _outcomes_follow_weights(sample: Sample, counted: Strata) -> bool:
    """Whether the outcome, or any arm's effect, has a slope on the units' weights. If not, a ratio has no bias."""
    log_weight = np.log(np.bincount(counted.unit, sample.weight))[counted.unit, None]
    log_weight -= np.average(log_weight, axis=0, weights=counted.mass)
    arms = np.eye(counted.arms)[counted.arm, 1:]
    columns = np.column_stack([arms, sample.y, log_weight, arms * log_weight])
    columns -= group_means(columns, counted.code, counted.mass)
    surprise, others = np.hsplit(columns * np.sqrt(counted.mass)[:, None], [counted.arms - 1])
    others = others - surprise @ np.linalg.lstsq(surprise, others)[0]
    scores = group_sums(others[:, :1] * others[:, 1:], counted.code, counted.code.max() + 1)
    return bool((np.abs(scores.sum(0)) > RELATED * np.linalg.norm(scores, axis=0)).any())


def _weights_follow_arms(sample: Sample, counted: Strata) -> bool:
    """Whether the units' weights depend on their arms, as inverse propensities and weights for non-response do.

    Shares of the units are right only for weights fixed before assignment. Those are balanced like any covariate:
    overall, along the arm's share, and along the stratum's mean weight.
    """
    unit_weight = np.bincount(counted.unit, sample.weight)[counted.unit, None]
    mean_weight = group_means(unit_weight, counted.code, counted.mass)
    p_values = []
    for j, signed in enumerate(signed_weights(counted, counted.mass).T):
        along = np.column_stack([np.ones(len(sample)), counted.shares[:, j + 1], np.log(mean_weight)])
        p_values.append(joint_p_value(sample, counted, signed, j, unit_weight / mean_weight * along))
    return min(p_values) * len(p_values) < WEIGHTS_DIFFER


def _design(sample: Sample, code: Array, arm: Array, arms: int) -> Strata:
    weighted = by_weight(sample, code, arm, arms)
    counted = _by_count(weighted)
    ratio_is_biased = _needs_counts(sample, weighted, counted) and _outcomes_follow_weights(sample, counted)
    return counted if ratio_is_biased and not _weights_follow_arms(sample, counted) else weighted


def _arms_present(code: Array, arm: Array, arms: int) -> Array:
    """Strata by arms."""
    return np.bincount(code * arms + arm, minlength=(code.max() + 1) * arms).reshape(-1, arms) > 0


def _require_comparisons(dataset: Dataset, compared: Array, name: str, labels: list[str]) -> None:
    """`compared`, n by contrasts, marks the rows whose stratum has both arms."""
    columns = listing(dataset.roles.strata)
    if compared.any(1).sum() < FEWEST_ROWS:
        raise OrthostatError(
            f"{name!r} hardly varies within {columns}, so those cannot be its strata. If whole groups were assigned, "
            "name them in `cluster`."
        )
    for label, rows in zip(labels[1:], compared.T):
        if not rows.any():
            raise OrthostatError(
                f"No stratum of {columns} has both {name} = {label} and the baseline {name} = {labels[0]}. "
                "Drop that arm, or choose another `baseline`."
            )


def stratified(
    dataset: Dataset, arm: Array, name: str, labels: list[str], *, all_arms: bool = False, fixed: bool = True
) -> Dataset:
    """The dataset with its design, less the strata that allow no comparison or, if asked, lack any one arm.

    `arm` is each row's assigned value of the variable called `name`, as a position among its `labels`.
    """
    sample = dataset.rows.held
    code = stratum_codes(sample, dataset.roles.strata)
    present = _arms_present(code, arm, len(labels))
    compared = present[:, 1:] & present[:, :1]
    if all_arms:
        compared &= present.all(1, keepdims=True)
    _require_comparisons(dataset, compared[code], name, labels)

    useless = compared.sum(1) == 0
    kept = ~useless[code]
    dropped = dataset.dropped
    if useless.any():
        lost = f"{np.count_nonzero(~kept):,} rows in {useless.sum():,} of {len(useless):,} strata that lack an arm"
        warn(f"Dropped {lost} of {name!r}. The average is over the other strata.")
        dropped = " and ".join(filter(None, [dropped, lost]))
        sample = sample[kept]
    strata = _design(sample, np.unique(code[kept], return_inverse=True)[1], arm[kept], len(labels))
    return assemble(dataset.encoder, Rows(replace(sample, strata=replace(strata, fixed=fixed))), dropped)


def by_treatment(dataset: Dataset, *, all_arms: bool = False, fixed: bool = True) -> Dataset:
    """Stratified, where it is the treatment that was assigned."""
    treatment = dataset.treatment
    if treatment.arms is None:
        raise OrthostatError(
            f"`strata` needs a treatment with arms, and {treatment.name!r} is read as a dose. Write "
            f"C({treatment.name}) for arms, or absorb the strata for a slope."
        )
    labels = list(map(str, treatment.arms))
    return stratified(dataset, dataset.rows.held.t, treatment.name, labels, all_arms=all_arms, fixed=fixed)


def read_complete_strata(call: Call, **own: Any) -> Dataset:
    """For an entry point that compares all the arms at once, and so needs each of them in any stratum."""
    roles, frame = read_roles(call, **own)
    dataset = build(without_strata_terms(roles), frame)
    return by_treatment(dataset, all_arms=True) if roles.strata else dataset
