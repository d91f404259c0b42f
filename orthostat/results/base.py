"""The methods that every result has, and the hooks by which a design adds its checks, plots and sections."""

import inspect
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from orthostat.data.columns import is_partitioned
from orthostat.diagnostics.checks import Check, as_table, clusters_check, overlap_check
from orthostat.diagnostics.complexity import importance
from orthostat.diagnostics.rates import Rates
from orthostat.diagnostics.refitting import refitting_checks
from orthostat.errors import OrthostatError, require_choice
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.comparison import compare
from orthostat.options import Frame, FunctionClass
from orthostat.report.document import Document, Section
from orthostat.results import plots, sections
from orthostat.results.nuisances import nuisance_table, propensity_table
from orthostat.results.plots import Drawings, Plot
from orthostat.results.presented import Presented
from orthostat.results.presented import on_cores as on_cores
from orthostat.results.tabulated import Tabulated
from orthostat.results.writer import Story, Writer
from orthostat.targets.base import parts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result(Presented, Tabulated):
    """A finished fit. A tidy table has `estimate`, `std_error`, `p_value`, `conf_low`, `conf_high` and `df`.

    Attributes:
        call: The call that reproduces it.
    """

    _fit: Estimation
    call: str
    _title: ClassVar[str]
    _quantity: ClassVar[str] = "prediction"

    @abstractmethod
    def predict(self, new: Frame | None = None) -> Any:
        """The fit at each row of `new`, by default the rows used."""

    @abstractmethod
    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The main estimates."""

    @property
    def nobs(self) -> int:
        """Rows used."""
        return self._fit.dataset.nobs

    @property
    def nuisances(self) -> pd.DataFrame:
        """Each row's out-of-fold nuisance predictions, and its fold. Under sample splitting, training rows have NaN."""
        return nuisance_table(self._fit)

    @property
    def propensities(self) -> pd.DataFrame:
        """Each row's probability of each arm, as averages divide by it: out of fold, and clipped. Without arms, no
        columns."""
        return propensity_table(self._fit)

    @property
    def class_weights(self) -> pd.DataFrame:
        """The weight of each class in an aggregate, a column per contrast."""
        fits = parts(self._fit.predictor)
        weights = [part.weights or {self._fit.target.name: 1.0} for part in fits]
        names = self._fit.contrasts if len(fits) > 1 else ["weight"]
        return pd.DataFrame(weights, names).T.fillna(0.0).rename_axis("class")

    @on_cores
    def importance(self) -> pd.Series:
        """How much of the fit each modifier moves, as a standard deviation in the fit's units; for at most 30."""
        return self._fit.once("importance", lambda: importance(self._fit)).copy()

    @on_cores
    def compare(self, targets: FunctionClass | Mapping[str, FunctionClass]) -> pd.DataFrame:
        """Rank classes by held-out loss on the same nuisances. `std_error` is that of the `excess` over the best."""
        return compare(self._fit, targets)

    def rates(self) -> Rates:
        """The rate diagnostics."""
        return Rates(self._fit)

    @on_cores
    def diagnostics(self, refit: bool = True) -> pd.DataFrame:
        """A verdict for each check, failures first. Without `refit`, only the checks that need no further fitting."""
        quick = self._fit.once("checks", self._quick_checks)
        return as_table(quick + self._refitting_checks(quick) if refit else quick)

    @on_cores
    def plot(self, kind: str | None = None, *arguments: Any, **options: Any) -> "Figure":
        """A matplotlib figure: by default, the first kind with something to show. An unknown `kind` lists them."""
        from orthostat.report.figures import figure

        return figure(self._drawings(kind, *arguments, **options))

    def _drawings(self, kind: str | None, *arguments: Any, **options: Any) -> Drawings:
        available = self._plots({})
        if kind is not None:
            require_choice("kind", kind, available)
        for name in available if kind is None else [kind]:
            try:
                inspect.signature(available[name]).bind(*arguments, **options)
            except TypeError as error:
                raise OrthostatError(f"The {name!r} plot {error}.") from None
            if drawings := available[name](*arguments, **options):
                return drawings
        raise OrthostatError(f"This fit has nothing to show for kind={kind!r}.")

    def __repr__(self) -> str:
        return f"<{self._title}: {self._fit.dataset.roles.formula}, {self.nobs:,} rows. See summary().>"

    @property
    def _n_jobs(self) -> int | None:
        return self._fit.settings.n_jobs

    # What a design overrides.

    @abstractmethod
    def _story(self, writer: Writer) -> Story: ...

    def _design_checks(self) -> list[Check]:
        """Checks that fit nothing."""
        return [overlap_check(self._fit)] if self._fit.loss.assignment else []

    def _refitting_checks(self, quick: list[Check]) -> list[Check]:
        return refitting_checks(self.rates(), quick)

    def _headline(self) -> pd.DataFrame:
        """What a table of several fits shows."""
        return self.tidy()

    def _plots(self, labels: dict[str, str]) -> dict[str, Plot]:
        """By kind, the likeliest to be wanted first."""
        rates = self.rates()
        return {
            "averages": lambda: [plots.panel("dots", self._headline(), "", self._axis)],
            "importance": lambda: plots.importance(self.importance()),
            "overlap": partial(plots.propensities, self._fit),
            "balance": self._balance_plot,
            "learning_curves": partial(plots.learning_curves, rates),
            "rate_map": partial(plots.rate_map, rates),
            "orthogonality": partial(plots.orthogonality, rates),
            "error_budget": partial(plots.error_budget, rates),
        }

    def _prediction_table(self, data: Frame) -> Any:
        """What the command line writes: a row for each row of the data, numbered from 1 if they are in memory."""
        predictions = self.predict(data)
        table = predictions.to_frame() if predictions.ndim == 1 else predictions
        if is_partitioned(data):
            return table
        return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row")).reset_index()

    # How those are put together.

    @property
    def _axis(self) -> str:
        outcome = self._fit.dataset.roles.outcome.label
        return f"Effect on {outcome}" if self._quantity == "effect" else f"Fit for {outcome}"

    def _quick_checks(self) -> list[Check]:
        checks = self._design_checks()
        return [*checks, clusters_check(self._fit)] if self._fit.dataset.encoder.clusters.levels else checks

    def _balance_plot(self) -> Drawings:
        return plots.covariate_gaps(self._fit) if "balance" in self.diagnostics(refit=False).index else []

    def _fitted_class(self) -> Section:
        if not self._fit.dataset.encoder.modifier_count:
            return Section("The fitted class", [])
        return Section("The fitted class", sections.fitted_class(self._fit, self.class_weights, self.importance()))

    def _document(self, full: bool, labels: dict[str, str]) -> Document:
        writer = Writer(self._fit, self._plots(labels), full, labels)
        story = self._story(writer)
        return sections.document(writer, self._title, story, self.diagnostics(refit=full), self.rates(), self.call)
