"""The methods that every result has."""

import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import cloudpickle
import numpy as np
import pandas as pd

from orthostat.core.features import Features
from orthostat.core.rows import Array
from orthostat.data.columns import as_frame, is_partitioned
from orthostat.data.sample import Sample
from orthostat.diagnostics.checks import as_table, quick_checks, slow_checks
from orthostat.diagnostics.complexity import importance
from orthostat.diagnostics.rates import Rates
from orthostat.errors import OrthostatError
from orthostat.files import replacing
from orthostat.fitting.crossfit import fold_of
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.averages import contrasts
from orthostat.inference.coefficients import coefficients, with_bias
from orthostat.inference.comparison import compare
from orthostat.inference.estimates import critical_value, tidy_table
from orthostat.inference.intervals import uncertainties
from orthostat.parallel import cores
from orthostat.report.document import Document
from orthostat.results import narrative, plots
from orthostat.targets import Linear
from orthostat.targets.base import parts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound="Result")

ELSEWHERE = {
    "`cate` or `did`": (
        "ate",
        "blp",
        "gate",
        "sorted_effects",
        "who_benefits",
        "heterogeneity",
        "sensitivity",
        "effect_curve",
        "ranking_curve",
        "splits",
        "anderson_rubin",
        "first_stage_f",
    ),
    "`policy`": ("value", "rules", "budget_curve", "probabilities"),
    "`did`": ("placebo", "by_period"),
}


class NotApplicableError(OrthostatError, AttributeError):
    """A method of another kind of result."""


def on_cores(method: Callable[Concatenate[R, P], T]) -> Callable[Concatenate[R, P], T]:
    @wraps(method)
    def run(self: R, /, *arguments: P.args, **options: P.kwargs) -> T:
        with cores(self._fit.settings.n_jobs):
            return method(self, *arguments, **options)

    return run


def _restore(kind: type, state: bytes) -> Any:
    result: Any = object.__new__(kind)
    vars(result).update(pickle.loads(state))
    return result


def index_of(sample: Sample) -> pd.Index:
    return sample.source.frame.index[sample.position]


def own_rows(sample: Sample) -> Sample:
    """Without another population's rows."""
    return sample[sample.position >= 0] if (sample.position < 0).any() else sample


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A finished fit. A tidy table has the columns `estimate`, `std_error`, `p_value`, `conf_low` and `conf_high`.

    Attributes:
        call: The call that reproduces it.
    """

    _fit: Estimation
    call: str
    _title: str
    _quantity = "prediction"

    @property
    def nobs(self) -> int:
        """Rows used."""
        return self._fit.dataset.nobs

    @property
    def nuisances(self) -> pd.DataFrame:
        """Each row's out-of-fold nuisance predictions, and its fold. Under sample splitting, training rows have NaN."""
        fit = self._fit
        names = [n.name for n in fit.loss.nuisances]
        arms = fit.loss.assignment.labels if fit.loss.assignment else []
        last, split = fit.crossfit.folds - 1, fit.settings.scheme == "split"

        def table(sample: Sample) -> pd.DataFrame:
            sample = own_rows(sample)
            columns: dict[str, Array] = {}
            for name in names:
                values = np.where((split & (fold_of(sample) != last))[:, None], np.nan, sample.values[name])
                keys = arms if values.shape[1] == len(arms) else range(values.shape[1])
                columns |= {f"{name}[{key}]" if len(keys) > 1 else name: column for key, column in zip(keys, values.T)}
            return pd.DataFrame(columns | {"fold": fold_of(sample).astype(int)}, index_of(sample))

        return fit.prepared.collect(table)

    def _modifiers(self, new: Any) -> tuple[Features, Array, pd.Index]:
        if new is None:
            sample = own_rows(self._fit.prepared.held)
            return sample.modifiers, np.ones(len(sample), bool), index_of(sample)
        frame = as_frame(new)
        return *self._fit.dataset.encoder.new_modifiers(frame), frame.index

    @on_cores
    def predict(self, new: Any = None) -> Any:
        """The fit at each row of `new`, by default the rows used: a Series, or a column per contrast.

        A row with a missing modifier or an unseen level gets NaN. A Dask DataFrame gives a lazy result.
        """
        predictor, names, quantity, encoder = (
            self._fit.predictor,
            contrasts(self._fit),
            self._quantity,
            self._fit.dataset.encoder,
        )

        def labelled(x: Features, usable: Any, index: pd.Index) -> Any:
            values = np.full((len(index), len(names)), np.nan)
            values[usable] = predictor(x)
            return (
                pd.Series(values[:, 0], index, name=quantity) if len(names) == 1 else pd.DataFrame(values, index, names)
            )

        def on_frame(frame: Any) -> Any:
            frame = as_frame(frame)
            return labelled(*encoder.new_modifiers(frame), frame.index)

        if new is None:
            return self._fit.prepared.map(own_rows).collect(lambda s: labelled(s.modifiers, slice(None), index_of(s)))
        if not is_partitioned(new):
            return on_frame(new)
        from orthostat.data.partitions import lazily

        return lazily(on_frame, new)

    @on_cores
    def predict_interval(self, new: Any = None, joint: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The tidy table of `predict`, allowing for the bias of smoothing.

        `joint` widens the intervals so that each contrast's hold at all rows together. With several contrasts,
        the index has the contrast as its first level.
        """
        if new is None:
            self._fit.require_memory("predict_interval without `new`")
        critical_value(level, 1)
        (x, usable, index), tables = self._modifiers(new), []
        for part in uncertainties(self._fit):
            df = np.ones(len(index))
            df[usable] = part.df(x)
            critical = critical_value(part.joint_level(x, level) if joint and len(x) else level, df)
            for column in np.dstack([part.predictor(x), np.sqrt(part.squared_error(x))]).transpose(1, 2, 0):
                filled = np.full((2, len(index)), np.nan)
                filled[:, usable] = column
                tables.append(tidy_table(index, filled[0], filled[1], df, critical))
        return tables[0] if len(tables) == 1 else pd.concat(tables, keys=contrasts(self._fit), names=["contrast"])

    @on_cores
    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients in the data's units; for a class without any, those of the best linear fit.

        For the Lasso and sparse classes, `estimate` keeps its zeros and the inference is for the `debiased` column.
        """
        fit = self._fit if self._fit.target.parametric else replace(self._fit, target=Linear(), _memory={})
        table = self._fit.once(("tidy", level), lambda: coefficients(fit, contrasts(fit), level)).copy()
        return table if fit.loss.orthogonal else with_bias(table, coefficients(fit.corrected, contrasts(fit), level))

    @property
    def class_weights(self) -> pd.DataFrame:
        """The weight of each class in an aggregate, a column per contrast."""
        fits, names = parts(self._fit.predictor), contrasts(self._fit)
        weights = [part.weights or {self._fit.target.name: 1.0} for part in fits]
        return pd.DataFrame(weights, names if len(fits) > 1 else ["weight"]).T.fillna(0.0).rename_axis("class")

    @on_cores
    def importance(self) -> pd.Series:
        """How much of the fit each modifier moves, as a standard deviation in the fit's units.

        At most 30 are listed.
        """
        return self._fit.once("importance", lambda: importance(self._fit)).copy()

    @on_cores
    def compare(self, targets: Any) -> pd.DataFrame:
        """Rank classes by held-out loss on the same nuisances. `std_error` is that of the `excess` over the best."""
        return compare(self._fit, targets)

    def rates(self) -> Rates:
        """The rate diagnostics."""
        return self._fit.once("rates", lambda: Rates(self._fit))

    @on_cores
    def diagnostics(self, refit: bool = True) -> pd.DataFrame:
        """A verdict for each check, failures first. Without `refit`, only the checks that need no further fitting."""
        checks = self._fit.once("checks", self._quick_checks)
        return as_table(checks + (slow_checks(self.rates(), checks) if refit else []))

    def _quick_checks(self) -> list:
        return quick_checks(self._fit)

    def _document(self, teller: narrative.Teller) -> Document:
        return narrative.fitted_function(teller)

    @on_cores
    def summary(self) -> Document:
        """The main results. It prints as text and shows as HTML; see also its `as_latex` and `as_json`."""
        return self._document(narrative.Teller(self, full=False))

    @on_cores
    def report(
        self,
        path: str | os.PathLike[str],
        *,
        labels: Mapping[str, str] | None = None,
        templates: str | os.PathLike[str] | None = None,
    ) -> Path:
        """Write one self-contained HTML file, and return its path.

        Args:
            path: Where to write.
            labels: Descriptions of columns, by name.
            templates: A folder of Jinja templates that replace or extend the package's.
        """
        if templates is not None and not Path(templates).is_dir():
            raise OrthostatError(f"templates={os.fspath(templates)!r} is not a folder.")
        with replacing(path) as draft:
            draft.touch()
            document = self._document(narrative.Teller(self, full=True, labels=labels or {}))
            draft.write_text(document.as_html("report.html", templates), "utf-8")
        return Path(path)

    @on_cores
    def plot(self, kind: str = "effect", *arguments: Any, **options: Any) -> "Figure":
        """A matplotlib figure. An unknown `kind` lists the choices."""
        from orthostat.report.figures import figure

        return figure(plots.Plots(self).drawings(kind, *arguments, **options))

    def _headline(self) -> pd.DataFrame:
        """What a table of several fits shows."""
        return self.tidy()

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        table = self._headline()
        estimate = table.get("debiased", table["estimate"])
        columns = {"b": estimate, "se": table["std_error"], "t": estimate / table["std_error"], "p": table["p_value"]}
        table = pd.DataFrame(columns | {"ci95l": table["conf_low"], "ci95u": table["conf_high"]})
        return table.set_axis([", ".join(key) if isinstance(key, tuple) else key for key in table.index])

    @property
    def __maketables_depvar__(self) -> str:
        return self._fit.dataset.roles.outcome.label

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(self._fit.dataset.roles.absorb) or None

    def __maketables_stat__(self, key: str) -> Any:
        return {"N": self.nobs, "se_type": narrative.error_type(self._fit)}.get(key)

    def __repr__(self) -> str:
        return f"<{self._title}: {self._fit.dataset.roles.formula}, {self.nobs:,} rows. See summary().>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def __reduce__(self) -> tuple:
        # Formulas and losses hold functions, which only cloudpickle carries to another process.
        return _restore, (type(self), cloudpickle.dumps(vars(self)))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            for entry, methods in ELSEWHERE.items():
                if name in methods:
                    raise NotApplicableError(
                        f"`{name}` does not apply to this kind of fit. It belongs to the result of {entry}."
                    )
            return object.__getattribute__(self, name)
