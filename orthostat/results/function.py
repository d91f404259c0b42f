"""Results that are a fitted function of the modifiers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.features import Features
from orthostat.core.rows import TINY, Array, subsample
from orthostat.data.columns import as_frame, is_partitioned
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError
from orthostat.inference.coefficients import coefficients, with_bias
from orthostat.inference.curves import GRID
from orthostat.inference.groups import FEW_VALUES
from orthostat.inference.intervals import uncertainties
from orthostat.inference.tidy import critical_value, require_level, tidy_table
from orthostat.options import Frame
from orthostat.report.document import Block, Section
from orthostat.report.numbers import label, with_interval
from orthostat.results import plots
from orthostat.results.base import Result, on_cores
from orthostat.results.plots import Drawings, Plot
from orthostat.results.writer import Story, Writer
from orthostat.targets import Linear

PROFILE_ROWS = 20_000


def _filled(values: Array, usable: Array, fill: float = np.nan) -> Array:
    """A row for every entry of `usable`, from a row for each that is true."""
    filled = np.full((len(usable), *values.shape[1:]), fill)
    filled[usable] = values
    return filled


class FunctionResult(Result):
    """A function of the modifiers, with intervals for its values and its coefficients."""

    @on_cores
    def predict(self, new: Frame | None = None) -> Any:
        """The fit at each row of `new`, by default the rows used: a Series, or a column per contrast.

        A row with a missing modifier or an unseen level gets NaN. A Dask DataFrame gives a lazy result.
        """
        # Only these travel to a partition.
        predictor = self._fit.predictor
        encoder = self._fit.dataset.encoder
        names = self._fit.contrasts
        quantity = self._quantity

        def labelled(values: Array, index: pd.Index) -> Any:
            if len(names) == 1:
                return pd.Series(values[:, 0], index, name=quantity)
            return pd.DataFrame(values, index, names)

        def on_frame(data: Frame) -> Any:
            frame = as_frame(data)
            x, usable = encoder.new_modifiers(frame)
            return labelled(_filled(predictor(x), usable), frame.index)

        if new is None:
            rows = self._fit.prepared.map(Sample.own_rows)
            return rows.collect(lambda sample: labelled(predictor(sample.modifiers), sample.index))
        if not is_partitioned(new):
            return on_frame(new)
        from orthostat.data.partitions import lazily

        return lazily(on_frame, new)

    def _modifiers(self, new: Frame | None) -> tuple[Features, Array, pd.Index]:
        """Those of the usable rows, which rows those are, and every row's label."""
        if new is None:
            self._fit.require_memory("predict_interval without `new`")
            sample = self._fit.prepared.held.own_rows()
            return sample.modifiers, np.ones(len(sample), bool), sample.index
        frame = as_frame(new)
        return *self._fit.dataset.encoder.new_modifiers(frame), frame.index

    @on_cores
    def predict_interval(self, new: Frame | None = None, joint: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The tidy table of `predict`, allowing for the bias of smoothing.

        `joint` widens the intervals so that each contrast's hold at all rows together. With several contrasts,
        the index has the contrast as its first level.
        """
        self._caution()
        require_level(level)
        x, usable, index = self._modifiers(new)
        tables = []
        for part in uncertainties(self._fit):
            df = _filled(part.df(x), usable, 1.0)
            critical = critical_value(part.joint_level(x, level) if joint and len(x) else level, df)
            estimates = _filled(part.predictor(x), usable)
            errors = _filled(np.sqrt(part.squared_error(x)), usable)
            tables += [tidy_table(index, *columns, df, critical) for columns in zip(estimates.T, errors.T)]
        return tables[0] if len(tables) == 1 else pd.concat(tables, keys=self._fit.contrasts, names=["contrast"])

    @on_cores
    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients in the data's units; for a class without any, those of the best linear fit.

        For the Lasso and sparse classes, `estimate` keeps its zeros and the inference is for the `debiased` column.
        """
        self._caution()
        fit = self._fit if self._fit.target.parametric else replace(self._fit, target=Linear())
        table = self._fit.once(("tidy", level), lambda: coefficients(fit, level)).copy()
        return table if fit.loss.orthogonal else with_bias(table, coefficients(fit.corrected, level))

    def _caution(self) -> None:
        """Warn, where a design has reason to, that the intervals about to be given may not hold."""

    def _along(self, name: str) -> pd.DataFrame:
        """The fit along one column, with each other column at its middle value."""
        fit = self._fit
        sample = subsample(fit.rows.held, PROFILE_ROWS).own_rows()
        frame = sample.source.frame.iloc[sample.position][fit.dataset.roles.modifiers.variables]
        if name not in frame:
            raise OrthostatError(f"{name!r} is not among this fit's terms.")
        column = frame[name].dropna()
        is_factor = fit.dataset.encoder.variables[name].levels is not None
        if pd.api.types.is_numeric_dtype(column) and column.nunique() > FEW_VALUES and not is_factor:
            grid = np.unique(column.astype(float).quantile(GRID))
        else:
            grid = column.drop_duplicates().sort_values().array
        middle = {other: values.dropna().sort_values().iloc[values.count() // 2] for other, values in frame.items()}
        return self.predict_interval(pd.DataFrame(middle | {name: grid}, pd.Index(grid)))

    def _plots(self, labels: dict[str, str]) -> dict[str, Plot]:
        def effect(by: str | None = None) -> Drawings:
            names = [by] if by else plots.leading_modifiers(self._fit, self.importance())
            return [plots.along(self._along(name), labels.get(name, name), self._axis) for name in names]

        return {"effect": effect} | super()._plots(labels)

    def _coefficient_note(self) -> str:
        if self._fit.target.selects:
            return "Standard errors, p-values and intervals are for the debiased coefficients."
        return "" if self._fit.target.parametric else "The best linear approximation, whatever the fitted class."

    def _introduction(self, writer: Writer) -> str:
        return f"For {writer.outcome}, this fit estimates {self._fit.loss.estimand}."

    def _answer(self, writer: Writer, coefficients: pd.DataFrame) -> list[str]:
        slopes = coefficients[coefficients.index.get_level_values(-1) != "Intercept"]
        clarity = (slopes["estimate"].abs() / (slopes["std_error"] + TINY)).dropna()
        if clarity.empty:
            return [self._introduction(writer)]
        row = slopes.assign(estimate=slopes.get("debiased", slopes["estimate"])).loc[clarity.idxmax()]
        clearest = (
            f"Its clearest term is {writer.named(label(row.name))}: "
            f"one more unit goes with a change of {with_interval(row)}."
        )
        return [self._introduction(writer), clearest]

    def _story(self, writer: Writer) -> Story:
        answer = [self._introduction(writer)]

        def coefficient_blocks() -> list[Block]:
            table = self.tidy()
            answer[:] = self._answer(writer, table)
            return [writer.table("Coefficients", table, self._coefficient_note())]

        blocks = writer.attempt(coefficient_blocks)
        caption = "The fit along each leading term, with the others at their medians. Intervals are pointwise, at 95%."
        blocks += writer.attempt(lambda: writer.figures({"effect": caption}))
        story = Story(answer, {"estimates": Section("Estimates", blocks), "fitted": self._fitted_class()})
        if self._fit.loss.assignment:
            story.facts["Effective sample size"] = round(self.rates().effective_sample_size)
        return story
