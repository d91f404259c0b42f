"""The parts of a summary or report that every kind of result shares."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import pandas as pd

from orthostat.designs.regression.losses import Regression
from orthostat.diagnostics.learning import goodness, learned
from orthostat.errors import OrthostatError, OrthostatWarning
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.averages import contrasts
from orthostat.losses.entry import Entry
from orthostat.report.document import Block, Document, Figures, Listing, Section, Table, Verdicts
from orthostat.report.numbers import label, number, with_interval
from orthostat.results.plots import Plots
from orthostat.targets.base import parts

MOST_TERMS = 40
FOSTER = "Foster and Syrgkanis (2023), Orthogonal Statistical Learning, Annals of Statistics 51(3)."
HANCHI = (
    "El Hanchi and Erdogdu (2023), Optimal Excess Risk Bounds for Empirical "
    "Risk Minimization on p-Norm Linear Regression, NeurIPS."
)
DML = (
    "Chernozhukov et al. (2018), Double/Debiased Machine Learning for Treatment "
    "and Structural Parameters, Econometrics Journal 21(1)."
)
LEARNERS = {
    "auto": "an average of linear, series, kernel and rule models with boosted trees",
    "linear": "linear or logistic regression",
}


def error_type(fit: Estimation) -> str:
    clusters = [f"{name} ({len(levels):,})" for name, levels in fit.dataset.encoder.clusters.levels.items()]
    return f"clustered by {' and '.join(clusters)}" if clusters else "heteroskedasticity-robust"


def _shortened(names: list[str], most: int = 14) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@dataclass(frozen=True)
class Teller:
    """Builds blocks for one result. A summary is not `full`: it has no figures and refits nothing."""

    result: Any
    full: bool
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def fit(self) -> Estimation:
        return self.result._fit

    def named(self, name: str) -> str:
        return f"{self.labels[name]} ({name})" if self.labels.get(name) else name

    @property
    def outcome(self) -> str:
        return self.named(self.fit.dataset.roles.outcome.label)

    @property
    def note(self) -> str:
        dataset, dropped = self.fit.dataset, f"; {self.fit.dataset.dropped} dropped" * bool(self.fit.dataset.dropped)
        folds = f"; {self.fit.crossfit.folds} folds" * bool(self.fit.crossfit.folds > 1 and self.fit.crossfit.models)
        return f"n = {dataset.nobs:,}{dropped}{folds}; standard errors {error_type(self.fit)}."

    def attempt(self, build: Callable[[], list[Block]]) -> list[Block]:
        """Blocks that may not apply to this fit. A report says why they do not."""
        try:
            with warnings.catch_warnings(action="ignore", category=OrthostatWarning):
                return build()
        except OrthostatError as error:
            return [f"Not shown: {error}"] if self.full else []

    def table(self, title: str, frame: pd.DataFrame, note: str = "") -> Table:
        if len(frame) > MOST_TERMS and "p_value" in frame:
            note = f"The {MOST_TERMS} of {len(frame):,} rows with the smallest p-values. {note}"
            frame = frame[frame["p_value"].rank(method="first") <= MOST_TERMS]
        return Table(title, frame, f"{note} {self.note if self.full and 'std_error' in frame else ''}".strip())

    def figures(self, captions: Mapping[str, str]) -> list[Block]:
        """One row of panels, from each kind of plot that has something to show."""
        if not self.full:
            return []
        from orthostat.report.figures import svg

        drawn = {kind: getattr(Plots(self.result, self.labels), kind)() for kind in captions}
        panels = [svg(drawing) for drawings in drawn.values() for drawing in drawings]
        return [Figures(panels, " ".join(captions[kind] for kind in captions if drawn[kind]))] if panels else []

    def facts(self) -> dict[str, Any]:
        fit, encoder, roles = self.fit, self.fit.dataset.encoder, self.fit.dataset.roles
        facts: dict[str, Any] = {
            "Outcome": self.outcome,
            "Observations": fit.dataset.nobs,
            "Dropped": fit.dataset.dropped,
        }
        if treatment := encoder.treatment:
            arms = [
                f"{arm}: {count:,}"
                for arm, count in zip([] if treatment.arms is None else treatment.arms, fit.dataset.counts)
            ]
            offer = f"; for its {treatment.values} values as arms, write C({treatment.name})" * (treatment.values <= 10)
            detail = (
                f" ({', '.join(arms)}); baseline {treatment.arms[0]}"
                if treatment.arms is not None
                else f", as a dose{offer}"
            )
            facts["Treatment"] = self.named(treatment.name) + detail
        terms = {"Modifiers" if treatment else "Terms": roles.modifiers, "Controls": roles.controls}
        facts |= {name: _shortened([part.spelled(term) for term in part.terms]) for name, part in terms.items()}
        named = {
            "Redundant terms": encoder.redundant,
            "Instruments": roles.instruments,
            "Fixed effects": roles.absorb,
            "Weights": roles.weights,
        }
        facts |= {name: _shortened(list(columns)) for name, columns in named.items()}
        facts |= {"Loss": fit.loss.title, "Target": fit.target.name, "Standard errors": error_type(fit)}
        if fit.crossfit.models and fit.crossfit.folds > 1:
            repeats = f", {fit.settings.repeats} repeats" * (fit.settings.repeats > 1)
            facts["Cross-fitting"] = f"{fit.settings.scheme}, {fit.crossfit.folds} folds{repeats}, seed {fit.seed}"
        if fit.rows.held_share < 1:
            facts["Sampling"] = (
                f"coefficients and scores use all rows; bases, trees, scikit-learn learners and the checks other "
                f"than overlap use a random sample of at most {len(fit.prepared.held):,}"
            )
        return {name: value for name, value in facts.items() if value != ""}

    def fitted_class(self) -> Section:
        fit, blocks = self.fit, []  # type: tuple[Estimation, list[Block]]
        if not fit.dataset.encoder.modifier_count:
            return Section("The fitted class", [])
        notes = "; ".join(dict.fromkeys(part.note for part in parts(fit.predictor) if part.note))
        blocks.append(f"The {fit.target.name} class{f' ({notes})' if notes else ''} estimates {fit.loss.estimand}.")
        weights = self.result.class_weights
        for name, column in weights.items() if len(weights) > 1 else ():
            shares = ", ".join(f"{kind} {share:.0%}" for kind, share in column.sort_values(ascending=False).items())
            blocks.append(f"Class weights{f' for {name}' * (weights.shape[1] > 1)}: {shares}.")
        spreads = self.result.importance()
        if len(leading := spreads[spreads > 0.1 * spreads.max()].head(8)) and not fit.target.parametric:
            listed = ", ".join(f"{term} ({number(spread)})" for term, spread in leading.items())
            blocks.append(
                f"The modifiers that matter most, with the standard deviation that each gives the fit: {listed}."
            )
        return Section("The fitted class", blocks)

    def checks(self) -> Section:
        table, fit = self.result.diagnostics(refit=self.full), self.fit
        note = "" if self.full else "For the checks that refit the nuisances, see diagnostics() and rates()."
        blocks: list[Block] = [Verdicts("Diagnostics", table, note)] if len(table) else []
        if fit.loss.assumption and self.full:
            blocks.insert(
                0, f"Assumed, and beyond any check: {fit.loss.assumption}. What the data can show was checked:"
            )
        blocks += self.figures(
            {
                "overlap": "Estimated probabilities by group; overlap is good where the histograms share their range.",
                "balance": (
                    "Differences between the arms in each covariate; the grey band marks 0.1 standard deviations."
                ),
            }
        )
        if learned(fit):
            blocks.append(Table("Nuisance models", goodness(fit), "Measured on held-out rows."))
        return Section("What was checked", blocks)

    def rates(self) -> Section:
        if not self.full:
            return Section("Rates", [])
        rates = self.result.rates()
        blocks: list[Block] = [self.result.diagnostics().loc["limited_by", "message"]]
        blocks += self.figures(
            {
                "error_budget": "The error budget sets sampling noise beside what nuisance errors could add.",
                "learning_curves": (
                    "Learning curves, with pointwise 95% bars, should fall faster than the dotted lines."
                ),
                "rate_map": (
                    "In the shaded region (the bar is a 90% interval), estimating the nuisances costs nothing in rate."
                ),
                "orthogonality": "An orthogonal loss hardly reacts to small shifts in the nuisances.",
            }
        )
        note = "Nuisance error cannot be observed, so these are evidence and not proof."
        return Section("What limits the estimate", [*blocks, Table("Rate diagnostics", rates.table(), note)])

    def methods(self, extra: str = "") -> Section:
        if not self.full:
            return Section("Methods", [])
        fit, roles = self.fit, dict.fromkeys(nuisance.learner for nuisance in learned(self.fit))
        learners = {role: fit.crossfit.learners[role] for role in roles}
        text = (
            f"We estimated {fit.loss.estimand} by minimizing the {fit.loss.title} loss over the {fit.target.name} class"
        )
        text += (
            " (Foster and Syrgkanis 2023)."
            if learners or not isinstance(fit.loss, Regression)
            else " (El Hanchi and Erdogdu 2023)."
        )
        if learners and fit.crossfit.folds > 1:
            how = (
                "fitted on a separate part of the sample"
                if fit.settings.scheme == "split"
                else f"cross-fitted in {fit.crossfit.folds} folds"
            )
            how += f", averaging predictions over {fit.settings.repeats} random splits" * (fit.settings.repeats > 1)
            kinds = {LEARNERS.get(learner.name, learner.name) for learner in learners.values()}
            text += (
                f" The {' and '.join(roles)} model{'s were' if len(roles) > 1 else ' was'} {how} "
                f"(Chernozhukov et al. 2018), using {' and '.join(sorted(kinds))}."
            )
        text += f"{extra} Standard errors are {error_type(fit)}. We used orthostat {version('orthostat')}."
        sources = [FOSTER, *[DML] * bool(learners), *[HANCHI] * isinstance(fit.loss, Regression)]
        packages = ", ".join(
            f"{name} {version(name)}" for name in ("orthostat", "numpy", "scipy", "pandas", "formulaic", "scikit-learn")
        )
        record = [
            self.result.call,
            f"# seed {fit.seed}",
            *(f"# {role} learner: {learner!r}" for role, learner in learners.items()),
            f"# {packages}",
        ]
        blocks: list[Block] = [text, *sources, Listing("To reproduce", "\n".join(record))]
        if described := {name: self.labels[name] for name in fit.dataset.roles.columns if self.labels.get(name)}:
            blocks.insert(0, Table("Variables", pd.DataFrame({"label": described})))
        return Section("Methods", blocks)

    def document(self, answer: list[str], sections: dict[str, Section], method: str = "", **facts: Any) -> Document:
        """Add the shared sections, and raise failed checks to the top."""
        sections = sections | {"checks": self.checks(), "rates": self.rates(), "methods": self.methods(method)}
        checks = self.result.diagnostics(refit=self.full).drop("limited_by", errors="ignore")
        alerts = list(checks["message"][checks["status"] == "fail"])
        filled = {name: section for name, section in sections.items() if section.blocks}
        return Document(self.result._title, answer, self.facts() | facts, filled, alerts)


def coefficient_note(fit: Estimation) -> str:
    if fit.target.selects:
        return "Standard errors, p-values and intervals are for the debiased coefficients."
    if fit.target.parametric and fit.dataset.roles.instruments:
        return (
            "Units are weighted by the square of the instrument's strength. "
            "For the compliers' own projection, see blp()."
        )
    return "" if fit.target.parametric else "The best linear approximation, whatever the fitted class."


def fitted_function(teller: Teller) -> Document:
    """For `regress`, `learn` and `entry_game`."""
    fit, result = teller.fit, teller.result
    blocks = teller.attempt(lambda: [teller.table("Coefficients", result.tidy(), coefficient_note(fit))])
    answer = [f"For {teller.outcome}, this fit estimates {fit.loss.estimand}."]
    table = blocks[0].frame if blocks and isinstance(blocks[0], Table) else None
    if table is not None and isinstance(fit.loss, Entry) and (rival := contrasts(fit)[1]) in table.index:
        answer = [
            f"Entry by {teller.named(rival)} changes the payoff of {teller.outcome} "
            f"from entry by {with_interval(table.loc[rival])}, in log odds."
        ]
    elif table is not None and len(slopes := table[table.index.get_level_values(-1) != "Intercept"]):
        row = slopes.iloc[(slopes["estimate"].abs() / (slopes["std_error"] + 1e-300)).argmax()]
        row = row.copy().replace({row["estimate"]: row.get("debiased", row["estimate"])})
        answer.append(
            f"Its clearest term is {teller.named(label(row.name))}: "
            f"one more unit goes with a change of {with_interval(row)}."
        )
    caption = "The fit along each leading term, with the others at their medians. Intervals are pointwise, at 95%."
    blocks += teller.attempt(lambda: teller.figures({"effect": caption}))
    facts = {"Effective sample size": round(result.rates().effective_sample_size)} if fit.loss.assignment else {}
    return teller.document(
        answer, {"estimates": Section("Estimates", blocks), "fitted": teller.fitted_class()}, **facts
    )
