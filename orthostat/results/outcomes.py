"""The fits of several outcomes, as one result."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from orthostat.data.columns import is_partitioned
from orthostat.errors import OrthostatError, overheard, quietly, suggestion, warn
from orthostat.inference.estimates import Estimates
from orthostat.inference.family import Family, keyed
from orthostat.inference.overlap import lack_of_support
from orthostat.options import Columns, Frame, Labels
from orthostat.report.document import Document, Table, with_estimates
from orthostat.report.merging import attributed, merge
from orthostat.results.effects import EffectResult
from orthostat.results.plots import Drawings
from orthostat.results.presented import Presented, on_cores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")
U = TypeVar("U")

# These have a row for each row of data, so the outcomes stand side by side.
ROWWISE = ("predict", "nuisances", "propensities")
# These depend on an outcome only through its rows, so they are given once if that makes no difference.
OF_THE_ROWS = ("balance", "propensities")
ADJUSTMENT = "Adjusted p-values are Romano and Wolf's, across all outcomes and arms. Intervals are pointwise."


def for_each(by_outcome: Mapping[str, T], function: Callable[[T], U]) -> dict[str, U]:
    """Errors and warnings name their outcome. A warning that all of them give is given once."""
    results = {}
    cautions = {}
    for outcome, item in by_outcome.items():
        try:
            with overheard() as cautions[outcome]:
                results[outcome] = function(item)
        except OrthostatError as error:
            raise OrthostatError(f"For {outcome}: {error}") from None
    for caution in attributed(cautions, len(by_outcome)):
        warn(caution)
    return results


def _side_by_side(values: Mapping[str, Any]) -> Any:
    """A column for each outcome, or a group of them."""
    first, *others = values.values()
    if not isinstance(first, pd.Series | pd.DataFrame):
        import dask.dataframe

        # The fits' partitions are those of one Dask DataFrame, so they are joined one by one.
        columns = [_flat(value, outcome) for outcome, value in values.items()]
        return dask.dataframe.map_partitions(lambda *parts: pd.concat(parts, axis=1), *columns, align_dataframes=False)
    if all(value.index.is_unique for value in values.values()) or all(first.index.equals(o.index) for o in others):
        return pd.concat(values, axis=1, names=["outcome"])
    raise OrthostatError("The outcomes have different rows, and the data's index repeats. Ask each outcome's own fit.")


def _flat(values: Any, outcome: str) -> Any:
    """With the outcome in each column's name."""
    return values.to_frame(outcome) if values.ndim == 1 else values.add_prefix(f"{outcome}: ")


def _gathered(name: str, values: dict[str, Any]) -> Any:
    """What the fits gave for one method or attribute, as one table where they gave tables."""
    first, *others = values.values()
    if name in OF_THE_ROWS and isinstance(first, pd.DataFrame) and all(map(first.equals, others)):
        return first
    if name in ROWWISE or isinstance(first, pd.Series):
        return _side_by_side(values)
    if isinstance(first, pd.DataFrame):
        return keyed(values, "outcome")
    return pd.Series(values, name=name).rename_axis("outcome") if pd.api.types.is_scalar(first) else values


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes(Presented):
    """What `Y1 + Y2 ~ T` gives. `fits["Y1"]` is that outcome's own fit, and `fits.items()` goes through them all.

    It also has every method and attribute that those fits have. Their tables are stacked, with the outcome as the
    index's first level. Predictions get a column for each outcome.

    Attributes:
        call: The call that reproduces it.
    """

    _fits: dict[str, EffectResult]
    call: str

    def __getitem__(self, outcome: str) -> EffectResult:
        if outcome not in self._fits:
            raise KeyError(f"{outcome!r} is not one of the outcomes. {suggestion(outcome, self._fits)}")
        return self._fits[outcome]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def keys(self) -> list[str]:
        """The outcomes."""
        return list(self._fits)

    def values(self) -> list[EffectResult]:
        """Their fits."""
        return list(self._fits.values())

    def items(self) -> list[tuple[str, EffectResult]]:
        """Each outcome with its fit."""
        return list(self._fits.items())

    @property
    def _shared_names(self) -> set[str]:
        public = [{name for name in dir(fit) if not name.startswith("_")} for fit in self.values()]
        return set.intersection(*public)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._shared_names})

    def __getattr__(self, name: str) -> Any:
        """So that a design's own methods need no second copy here."""
        if name.startswith("_") or name not in self._shared_names:
            raise AttributeError(f"These fits have no attribute {name!r}.")
        method = getattr(type(self.values()[0]), name, None)
        if not callable(method):
            return _gathered(name, for_each(self._fits, lambda fit: getattr(fit, name)))

        @wraps(getattr(self.values()[0], name))
        def on_each(*arguments: Any, **options: Any) -> Any:
            return _gathered(name, for_each(self._fits, lambda fit: getattr(fit, name)(*arguments, **options)))

        return on_each

    def _adjusted(self, family: Callable[[EffectResult], Family]) -> pd.DataFrame:
        return Family.stack(for_each(self._fits, family), "outcome").adjusted()

    @on_cores
    def ate(self, population: str | Frame | None = None, level: float = 0.95) -> pd.DataFrame:
        """The average effect, a row for each outcome and contrast. `p_adjusted` is Romano and Wolf's, across them."""
        return self._adjusted(lambda fit: fit._averages(population, level))

    @on_cores
    def vcov(self, population: str | Frame | None = None) -> pd.DataFrame:
        """The covariance of the rows of `ate`, across outcomes too. It comes from the rows or clusters they share."""
        averages = for_each(self._fits, lambda fit: fit._averages(population))
        index = keyed({outcome: family.table for outcome, family in averages.items()}, "outcome").index
        stacked = Estimates.stack([family.estimates for family in averages.values()], index)
        return pd.DataFrame(stacked.covariance, index, index)

    @on_cores
    def gate(
        self,
        by: Columns | Labels,
        population: str | None = None,
        level: float = 0.95,
        *,
        quantiles: int = 4,
        differences: bool = False,
    ) -> pd.DataFrame:
        """Each outcome's effect in each group. `p_adjusted` is across outcomes, contrasts and groups."""
        return self._adjusted(lambda fit: fit._groups(by, population, level, quantiles, differences))

    @on_cores
    def plot(self, kind: str | None = None, *arguments: Any, **options: Any) -> "Figure":
        """A matplotlib figure with each outcome's panels, titled by it. The kinds are those of one fit."""
        from orthostat.report.figures import figure, titled

        drawn: dict[str, Drawings] = for_each(self._fits, lambda fit: fit._drawings(kind, *arguments, **options))
        return figure([titled(drawing, outcome) for outcome, drawings in drawn.items() for drawing in drawings])

    def __repr__(self) -> str:
        return f"<{self.values()[0]._title} for {len(self)} outcomes: {', '.join(self)}. See summary().>"

    @property
    def _n_jobs(self) -> int | None:
        return self.values()[0]._n_jobs

    @on_cores
    def _leading_averages(self) -> pd.DataFrame:
        """Each outcome's average over the population that its own summary leads with, if the data support any."""

        def leading(fit: EffectResult) -> Family:
            population = fit._leading()
            if lack_of_support(fit._fit, population):
                return Family.of(Estimates.unknown(pd.Index(fit._fit.contrasts, name="contrast")), 0.95)
            return fit._averages(population.name)

        with quietly():
            return self._adjusted(leading)

    def _document(self, full: bool, labels: dict[str, str]) -> Document:
        document = merge(for_each(self._fits, lambda fit: replace(fit, call=self.call)._document(full, labels)))
        whom = attributed({name: [f"Averages are {fit._leading().phrase}."] for name, fit in self.items()}, len(self))
        leading = Table("Effects on each outcome", self._leading_averages(), " ".join([*whom, ADJUSTMENT]))
        return with_estimates(document, [leading])

    def _table_columns(self) -> list[tuple[EffectResult, dict[str, float]]]:
        """For `table`: each fit, and the adjusted p-value of each of its contrasts."""
        adjusted = self._leading_averages()["p_adjusted"]
        return [(fit, adjusted[outcome].to_dict()) for outcome, fit in self.items()]

    def _prediction_table(self, data: Frame) -> Any:
        """The fits' own tables, joined on their first column, which names the row."""
        tables = for_each(self._fits, lambda fit: fit._prediction_table(data))
        columns = {}
        for outcome, table in tables.items():
            indexed = table if is_partitioned(table) else table.set_index(table.columns[0])
            columns[outcome] = indexed[indexed.columns[0]] if len(indexed.columns) == 1 else indexed
        if is_partitioned(data):
            return _side_by_side(columns)
        return pd.concat([_flat(values, outcome) for outcome, values in columns.items()], axis=1).reset_index()
