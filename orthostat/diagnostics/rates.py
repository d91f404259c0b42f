"""The terms of the papers' bounds, each with a number."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from orthostat.diagnostics import complexity, learning, orthogonality
from orthostat.errors import OrthostatError
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.overlap import default_population, overlap
from orthostat.parallel import cores
from orthostat.portable import Portable
from orthostat.targets.complexity import Complexity

T = TypeVar("T")
MEASURED = "measured"
BOUND = "bound, up to constants"
# Below this slope, the fit is taken to move in proportion to the nuisances' errors.
FIRST_ORDER = 1.3


class Row(NamedTuple):
    value: float
    basis: str
    meaning: str


@dataclass(frozen=True, eq=False, repr=False)
class Rates(Portable):
    """Is the estimate limited by sample size, by the nuisance models or by overlap?

    Nuisance error cannot be observed, so these are evidence and never proof. Each is worked out when first read.
    """

    fit: Estimation
    slow_rate: ClassVar[bool] = False
    error_basis: ClassVar[str] = MEASURED
    error_meaning: ClassVar[str] = "expected excess risk (Theorem 1)"

    def _once(self, key: Hashable, compute: Callable[[], T]) -> T:
        with cores(self.fit.settings.n_jobs):
            return self.fit.once(key, compute)

    @property
    def _errors(self) -> tuple[float, float]:
        return self._once("errors", lambda: complexity.errors(self.fit))

    @property
    def complexity(self) -> Complexity:
        return self._once("complexity", lambda: complexity.complexity(self.fit))

    @property
    def estimation_error(self) -> float:
        """The expected excess risk from sampling noise and smoothing. For a policy, a bound on its regret."""
        return self._errors[0]

    @property
    def rmse(self) -> float:
        """The same as a root mean squared error, in the target's units."""
        return self._errors[1]

    @property
    def effective_dimension(self) -> float:
        return self.complexity.dimension

    @property
    def critical_radius(self) -> float:
        return self.complexity.radius

    @property
    def p2(self) -> float:
        """The target class's entropy exponent."""
        return self.complexity.exponent

    @property
    def oracle_exponent(self) -> float:
        """With known nuisances the excess risk would fall like n to minus this power."""
        return 2 / (2 + self.p2)

    @property
    def oracle_rate(self) -> float:
        return self.fit.dataset.nobs**-self.oracle_exponent

    @property
    def curves(self) -> list[learning.Curve]:
        fit = self.fit
        return self._once("curves", lambda: [learning.learning_curve(fit, n) for n in learning.learned(fit)])

    @property
    def nuisances(self) -> pd.DataFrame:
        """For each nuisance: the learning curve's exponent with a 90% interval, p1, and the misspecification test."""
        rows = {
            c.name: (c.error, c.exponent, *c.interval, learning.entropy_exponent(c.exponent), c.missed, c.missed_p)
            for c in self.curves
        }
        columns = ["error", "exponent", "exponent_low", "exponent_high", "p1", "missed", "p_value"]
        return pd.DataFrame.from_dict(rows, "index", float, columns).rename_axis("nuisance")

    @property
    def p1(self) -> float:
        """The entropy exponent of the slowest nuisance."""
        return float(self.nuisances["p1"].max(skipna=False)) if self.curves else 0.0

    @property
    def p1_limits(self) -> dict[str, float]:
        """The oracle rate is within reach for p1 below these."""
        return {"Theorem 5": 2 * self.p2 + 2, "Theorem 6": max(2 * self.p2 + 2, 4 * self.p2 - 2)}

    @property
    def trace(self) -> pd.DataFrame:
        """How the fit changes as the nuisances are shifted, beside the loss without its correction."""
        return self._once("trace", lambda: orthogonality.trace(self.fit))

    def orthogonality(self) -> pd.DataFrame:
        """The table of `check_orthogonality`."""
        return self._once("orthogonality", lambda: orthogonality.by_nuisance(self.fit)).copy()

    @property
    def orthogonality_slope(self) -> float:
        """Near 2 for an orthogonal loss and 1 otherwise. NaN if the change never clears the noise."""
        return orthogonality.slope(self.trace["change"], self.trace["floor"])

    @property
    def naive_slope(self) -> float:
        return orthogonality.slope(self.trace["naive"]) if "naive" in self.trace else np.nan

    def _largest_error(self, *roles: str) -> float:
        return np.max([curve.error for curve in self.curves if curve.role in roles], initial=0)

    @property
    def remainder(self) -> float:
        """The bias that the nuisances' errors could add, in the units of `rmse`.

        It is never below the bias that a learner of another family can see.
        """
        if not self.curves:
            return 0.0
        return float(np.max([self._product_bound, *(curve.shift for curve in self.curves)]))

    @property
    def _product_bound(self) -> float:
        shift = self.trace.index[-3]
        change = self.trace["change"].iloc[-3]
        largest = self._largest_error("outcome", "treatment")
        if self.orthogonality_slope < FIRST_ORDER:
            return float(change / shift * largest)
        if self.fit.loss.doubly_robust:
            product = self._largest_error("outcome") * self._largest_error("treatment")
        elif self.fit.loss.averages.populations:
            product = largest * self._largest_error("treatment")
        else:
            product = largest**2
        return float(change / shift**2 * product)

    @property
    def coverage_constant(self) -> float:
        """The least variance of treatment in any linear direction of the target: 0.25 in a 50/50 trial."""
        return self._once("coverage constant", lambda: complexity.coverage_constant(self.fit))

    @property
    def overlap(self) -> float:
        """Eta: the smallest estimated propensity."""
        assignment = self.fit.loss.assignment
        return float(max(assignment.nuisance(self.fit.rows.held).min(), 0)) if assignment else np.nan

    @property
    def effective_sample_size(self) -> float:
        """Kish's, after weighting, added over the arms that are reweighted."""
        if found := overlap(self.fit):
            return float(found.support(default_population(self.fit)).effective[found.assignment.needed].sum())
        weight = self.fit.rows.held.weight
        return float(self.fit.rows.size * weight.mean() ** 2 / np.mean(weight**2))

    def rows_needed(self, rmse: float) -> float:
        """Rows at which the error would fall to `rmse`, if it follows the oracle rate."""
        if not rmse > 0:
            raise OrthostatError(f"rmse={rmse!r} must be positive.")
        # The excess risk is the error itself under the slow rate, and otherwise its square.
        risk_ratio = (self.rmse / rmse) ** (1 if self.slow_rate else 2)
        return float(np.ceil(self.fit.dataset.nobs * risk_ratio ** (1 / self.oracle_exponent)))

    def _rows(self) -> dict[str, Row]:
        size = self.complexity
        to_halve = self.rows_needed(self.rmse / 2) if self.rmse > 0 else np.nan
        rows = {
            "estimation_error": Row(self.estimation_error, self.error_basis, self.error_meaning),
            "rmse": Row(self.rmse, self.error_basis, "the same, in the target's units"),
            "effective_dimension": Row(self.effective_dimension, self.error_basis, "parameters in use"),
            "complexity": Row(size.capacity / self.fit.dataset.nobs, BOUND, f"{size.formula}, over n"),
            "critical_radius": Row(self.critical_radius, BOUND, "in units of the noise"),
            "p2": Row(self.p2, self.error_basis, "entropy exponent of the target class; 0 is parametric"),
            "oracle_rate": Row(self.oracle_rate, BOUND, f"n^-{self.oracle_exponent:.2f}"),
            "rows_to_halve_error": Row(to_halve, BOUND, "at the oracle rate"),
        }
        if self.curves:
            limits = ", ".join(f"{limit:.2g} ({name})" for name, limit in self.p1_limits.items())
            rows["p1"] = Row(self.p1, MEASURED, f"entropy exponent of the slowest nuisance; wanted below {limits}")
            rows["remainder"] = Row(self.remainder, BOUND, "bias from nuisance errors, in the units of rmse")
            rows["orthogonality_slope"] = Row(self.orthogonality_slope, MEASURED, "2 if orthogonal, 1 if not")
        if "naive" in self.trace:
            rows["naive_slope"] = Row(self.naive_slope, MEASURED, "the same without the loss's correction")
        rows["coverage_constant"] = Row(self.coverage_constant, MEASURED, "least information in any linear direction")
        if self.fit.loss.assignment:
            rows["overlap"] = Row(self.overlap, MEASURED, "smallest propensity")
        rows["effective_sample_size"] = Row(self.effective_sample_size, MEASURED, "after weighting")
        return rows

    def table(self) -> pd.DataFrame:
        """Each quantity, and whether it is measured or a bound up to constants."""
        rows = self._rows()
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="quantity"))

    def __repr__(self) -> str:
        return self.table().to_string(float_format="{:.4g}".format)

    def _repr_html_(self) -> str:
        return self.table().to_html(float_format="{:.4g}".format)
