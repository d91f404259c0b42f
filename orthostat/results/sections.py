"""The parts of a summary or report that every kind of result shares."""

from importlib.metadata import version
from typing import Any

import pandas as pd

from orthostat.data.treatment import FEW_DOSES
from orthostat.diagnostics.learning import goodness, learned
from orthostat.diagnostics.rates import Rates
from orthostat.fitting.pipeline import Estimation
from orthostat.report.document import Block, Document, Listing, Section, Table, Verdicts
from orthostat.report.numbers import number
from orthostat.results.writer import Source, Story, Writer, error_type
from orthostat.targets import Target
from orthostat.targets.base import parts

DML = Source(
    "Chernozhukov et al. 2018",
    "Chernozhukov et al. (2018), Double/Debiased Machine Learning for Treatment and Structural Parameters, "
    "Econometrics Journal 21(1).",
)
PACKAGES = ("orthostat", "numpy", "scipy", "pandas", "formulaic", "scikit-learn", "statsmodels")
CHECK_CAPTIONS = {
    "overlap": "Estimated probabilities by group; overlap is good where the histograms share their range.",
    "balance": "Differences between the arms in each covariate; the grey band marks 0.1 standard deviations.",
}
RATE_CAPTIONS = {
    "error_budget": "The error budget sets sampling noise beside what nuisance errors could add.",
    "learning_curves": "Learning curves, with pointwise 95% bars, should fall faster than the dotted lines.",
    "rate_map": "In the shaded region (the bar is a 90% interval), estimating the nuisances costs nothing in rate.",
    "orthogonality": "An orthogonal loss hardly reacts to small shifts in the nuisances.",
}


def _treatment_fact(writer: Writer) -> str:
    dataset = writer.fit.dataset
    treatment = dataset.encoder.treatment
    if treatment is None:
        return ""
    if treatment.arms is not None:
        counts = ", ".join(f"{arm}: {count:,}" for arm, count in zip(treatment.arms, dataset.counts))
        return f"{writer.treatment} ({counts}); baseline {treatment.arms[0]}"
    if treatment.values <= FEW_DOSES:
        return f"{writer.treatment}, as a dose; for its {treatment.values} values as arms, write C({treatment.name})"
    return f"{writer.treatment}, as a dose"


def facts(writer: Writer) -> dict[str, Any]:
    fit = writer.fit
    encoder = fit.dataset.encoder
    roles = encoder.roles
    found = {
        "Outcome": writer.outcome,
        "Observations": fit.dataset.nobs,
        "Dropped": fit.dataset.dropped,
        "Treatment": _treatment_fact(writer),
        "Modifiers" if encoder.treatment else "Terms": writer.listed(
            map(roles.modifiers.spelled, roles.modifiers.terms)
        ),
        "Controls": writer.listed(map(roles.controls.spelled, roles.controls.terms)),
        "Redundant terms": writer.listed(encoder.redundant),
        "Fixed effects": writer.listed(map(str, roles.effects)),
        "Weights": writer.listed(roles.weights),
        "Loss": fit.loss.title,
        "Target": fit.target.name,
        "Standard errors": error_type(fit),
    }
    if fit.cross_fitted:
        repeats = f", {fit.crossfit.repeats} repeats" if fit.crossfit.repeats > 1 else ""
        found["Cross-fitting"] = f"{fit.settings.scheme}, {fit.crossfit.folds} folds{repeats}, seed {fit.seed}"
    if fit.rows.held_share < 1:
        found["Sampling"] = (
            "coefficients and scores use all rows; bases, trees, scikit-learn learners and the checks other "
            f"than overlap use a random sample of at most {len(fit.prepared.held):,}"
        )
    return found


def fitted_class(fit: Estimation, class_weights: pd.DataFrame, spreads: pd.Series) -> list[Block]:
    notes = "; ".join(dict.fromkeys(part.note for part in parts(fit.predictor) if part.note))
    tuning = f" ({notes})" if notes else ""
    blocks: list[Block] = [f"The {fit.target.name} class{tuning} estimates {fit.loss.estimand}."]
    if len(class_weights) > 1:
        for contrast, column in class_weights.items():
            shares = ", ".join(f"{kind} {share:.0%}" for kind, share in column.sort_values(ascending=False).items())
            which = f" for {contrast}" if class_weights.shape[1] > 1 else ""
            blocks.append(f"Class weights{which}: {shares}.")
    leading = spreads[spreads > 0.1 * spreads.max()].head(8)
    if len(leading) and not fit.target.parametric:
        listed = ", ".join(f"{term} ({number(spread)})" for term, spread in leading.items())
        blocks.append(f"The modifiers that matter most, with the standard deviation that each gives the fit: {listed}.")
    return blocks


def checks(writer: Writer, verdicts: pd.DataFrame) -> Section:
    fit = writer.fit
    blocks: list[Block] = []
    if fit.loss.assumption and writer.full:
        blocks.append(f"Assumed, and beyond any check: {fit.loss.assumption}. What the data can show was checked:")
    if len(verdicts):
        note = "" if writer.full else "For the checks that refit the nuisances, see diagnostics() and rates()."
        blocks.append(Verdicts("Diagnostics", verdicts, note))
    blocks += writer.figures(CHECK_CAPTIONS)
    if learned(fit):
        blocks.append(Table("Nuisance models", goodness(fit), "Measured on held-out rows."))
    return Section("What was checked", blocks)


def limits(writer: Writer, verdicts: pd.DataFrame, rates: Rates) -> Section:
    note = "Nuisance error cannot be observed, so these are evidence and not proof."
    table = Table("Rate diagnostics", rates.table(), note)
    blocks = [verdicts.loc["limited_by", "message"], *writer.figures(RATE_CAPTIONS), table]
    return Section("What limits the estimate", blocks)


def _cross_fitting(fit: Estimation, learners: dict[str, Target]) -> str:
    how = f"cross-fitted in {fit.crossfit.folds} folds"
    if fit.settings.scheme == "split":
        how = "fitted on a separate part of the sample"
    if fit.crossfit.repeats > 1:
        how += f", averaging predictions over {fit.crossfit.repeats} random splits"
    subject = f"{' and '.join(learners)} {'models were' if len(learners) > 1 else 'model was'}"
    kinds = " and ".join(sorted({learner.description for learner in learners.values()}))
    return f"The {subject} {how} ({DML.citation}), using {kinds}."


def methods(writer: Writer, story: Story, call: str) -> Section:
    fit = writer.fit
    learners = {nuisance.learner: fit.crossfit.learners[nuisance.learner] for nuisance in learned(fit)}
    sentences = [
        f"We estimated {fit.loss.estimand} by minimizing the {fit.loss.title} loss over the {fit.target.name} class "
        f"({story.sources[0].citation}).",
        _cross_fitting(fit, learners) if learners and fit.cross_fitted else "",
        story.method,
        f"Standard errors are {error_type(fit)}. We used orthostat {version('orthostat')}.",
    ]
    sources = [*story.sources, DML] if learners else story.sources
    record = [
        call,
        f"# seed {fit.seed}",
        *(f"# {role} learner: {learner!r}" for role, learner in learners.items()),
        "# " + ", ".join(f"{name} {version(name)}" for name in PACKAGES),
    ]
    blocks: list[Block] = []
    if described := {name: writer.labels[name] for name in fit.dataset.roles.columns if writer.labels.get(name)}:
        blocks.append(Table("Variables", pd.DataFrame({"label": described})))
    blocks.append(" ".join(filter(None, sentences)))
    blocks += [source.reference for source in sources]
    return Section("Methods", [*blocks, Listing("To reproduce", "\n".join(record))])


def document(writer: Writer, title: str, story: Story, verdicts: pd.DataFrame, rates: Rates, call: str) -> Document:
    """The design's story, followed by the shared sections. Failed checks rise to the top."""
    written = story.sections | {"checks": checks(writer, verdicts)}
    if writer.full:
        written["rates"] = limits(writer, verdicts, rates)
        written["methods"] = methods(writer, story, call)
    stated = facts(writer) | story.facts
    failed = verdicts[verdicts["status"] == "fail"].drop("limited_by", errors="ignore")
    return Document(
        title,
        story.answer,
        {name: value for name, value in stated.items() if value != ""},
        {key: section for key, section in written.items() if section.blocks},
        alerts=list(failed["message"]),
    )
