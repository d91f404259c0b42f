"""The terms of the papers' bounds, each with a number."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from orthostat.designs.regression.losses import Regression
from orthostat.designs.regression.pnorm import Guarantee, guarantee
from orthostat.diagnostics import complexity, learning, orthogonality
from orthostat.errors import OrthostatError
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.overlap import overlap
from orthostat.parallel import cores
from orthostat.targets.complexity import Complexity

MEASURED, BOUND = "measured", "bound, up to constants"


@dataclass(frozen=True, eq=False, repr=False)
class Rates:
    """Is the estimate limited by sample size, by the nuisance models or by overlap?

    Nuisance error cannot be observed, so these are evidence and never proof. Each is worked out when first read.
    `policy` holds the complexity and noise of a policy class, whose linear loss has the slow rate of Theorem 2.
    """

    fit: Estimation
    policy: tuple[Complexity, float] | None = None

    @cached_property
    def _errors(self) -> tuple[float, float]:
        if self.policy:
            return (self.policy[0].radius * self.policy[1],) * 2
        with cores(self.fit.settings.n_jobs):
            return complexity.errors(self.fit)

    @cached_property
    def complexity(self) -> Complexity:
        with cores(self.fit.settings.n_jobs):
            return self.policy[0] if self.policy else complexity.complexity(self.fit)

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
        return min(0.5, 1 / max(self.p2, 1e-9)) if self.policy else 2 / (2 + self.p2)

    @property
    def oracle_rate(self) -> float:
        return self.fit.dataset.nobs**-self.oracle_exponent

    @property
    def curves(self) -> list[learning.Curve]:
        with cores(self.fit.settings.n_jobs):
            return learning.curves(self.fit)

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
        if self.policy:
            return {"Theorem 7": max(2, 2 * self.p2 - 2)}
        return {"Theorem 5": 2 * self.p2 + 2, "Theorem 6": max(2 * self.p2 + 2, 4 * self.p2 - 2)}

    @cached_property
    def trace(self) -> pd.DataFrame:
        """How the fit changes as the nuisances are shifted, beside the loss without its correction."""
        with cores(self.fit.settings.n_jobs):
            return orthogonality.trace(self.fit)

    @property
    def orthogonality_slope(self) -> float:
        """Near 2 for an orthogonal loss and 1 otherwise. NaN if the change never clears the noise."""
        return orthogonality.slope(self.trace["change"], self.trace["floor"])

    @property
    def naive_slope(self) -> float:
        return orthogonality.slope(self.trace["naive"]) if "naive" in self.trace else np.nan

    @property
    def remainder(self) -> float:
        """The bias that the nuisances' errors could add, in the units of `rmse`."""
        errors = [curve.error for curve in self.curves]
        if not errors:
            return 0.0
        shift, change = self.trace.index[-3], self.trace["change"].iloc[-3]
        if self.orthogonality_slope < 1.3:
            return float(change * np.max(errors) / shift)
        by_role = [[curve.error for curve in self.curves if curve.role == role] for role in ("outcome", "treatment")]
        outcome, treatment = (np.max(errors, initial=0) for errors in by_role)
        product = (
            outcome * treatment
            if self.fit.loss.doubly_robust
            else np.max(errors) * (treatment if self.fit.loss.averages.populations else np.max(errors))
        )
        return float(change / shift**2 * product)

    @cached_property
    def coverage_constant(self) -> float:
        """The least variance of treatment in any linear direction of the target: 0.25 in a 50/50 trial."""
        return complexity.coverage_constant(self.fit)

    @property
    def overlap(self) -> float:
        """Eta: the smallest estimated propensity."""
        return float(max(self.fit.rows.held.values["propensity"].min(), 0)) if self.fit.loss.assignment else np.nan

    @property
    def effective_sample_size(self) -> float:
        """Kish's, after weighting, added over the arms that are reweighted."""
        found, weight = overlap(self.fit), self.fit.rows.held.weight
        if not found:
            return float(self.fit.rows.size * weight.mean() ** 2 / np.mean(weight**2))
        sizes = found.effective[(self.fit.loss.averages.populations or ["all"])[0]]
        return float(sizes[list(found.assignment.needs or range(len(sizes)))].sum())

    def rows_needed(self, rmse: float) -> float:
        """Rows at which the error would fall to `rmse`, if it follows the oracle rate."""
        if not rmse > 0:
            raise OrthostatError(f"rmse={rmse!r} must be positive.")
        return float(
            np.ceil(self.fit.dataset.nobs * (self.rmse / rmse) ** ((1 if self.policy else 2) / self.oracle_exponent))
        )

    def guarantee(self, delta: float = 0.05) -> Guarantee:
        """For a linear p-norm regression, the theorem that covers it, its condition on n, and its bound."""
        if not self.has_guarantee:
            raise OrthostatError("The p-norm theorems cover `regress` with a linear target and no correction.")
        return self.fit.once(("guarantee", delta), lambda: guarantee(self.fit, self.estimation_error, delta))

    @property
    def has_guarantee(self) -> bool:
        return type(self.fit.loss) is Regression and self.fit.target.unpenalized and self.fit.target.varies

    def table(self) -> pd.DataFrame:
        """Each quantity, and whether it is measured or a bound up to constants."""
        own = BOUND if self.policy else MEASURED
        rows = {
            "estimation_error": (
                self.estimation_error,
                own,
                "regret within the class (Theorems 2, 4)" if self.policy else "expected excess risk (Theorem 1)",
            ),
            "rmse": (self.rmse, own, "the same, in the target's units"),
            "effective_dimension": (self.effective_dimension, own, "parameters in use"),
            "complexity": (
                self.complexity.capacity / self.fit.dataset.nobs,
                BOUND,
                f"{self.complexity.formula}, over n",
            ),
            "critical_radius": (self.critical_radius, BOUND, "in units of the noise"),
            "p2": (self.p2, own, "entropy exponent of the target class; 0 is parametric"),
            "oracle_rate": (self.oracle_rate, BOUND, f"n^-{self.oracle_exponent:.2f}"),
            "rows_to_halve_error": (
                self.rows_needed(self.rmse / 2) if self.rmse > 0 else np.nan,
                BOUND,
                "at the oracle rate",
            ),
        }
        if self.curves:
            limits = ", ".join(f"{limit:.2g} ({name})" for name, limit in self.p1_limits.items())
            rows["p1"] = (self.p1, MEASURED, f"entropy exponent of the slowest nuisance; wanted below {limits}")
            rows["remainder"] = (self.remainder, BOUND, "bias from nuisance errors, in the units of rmse")
            rows["orthogonality_slope"] = (self.orthogonality_slope, MEASURED, "2 if orthogonal, 1 if not")
        if "naive" in self.trace:
            rows["naive_slope"] = (self.naive_slope, MEASURED, "the same without the loss's correction")
        if not isinstance(self.fit.loss, Regression):
            rows["coverage_constant"] = (self.coverage_constant, MEASURED, "least information in any linear direction")
        if self.fit.loss.assignment:
            rows["overlap"] = (self.overlap, MEASURED, "smallest propensity")
        rows["effective_sample_size"] = (self.effective_sample_size, MEASURED, "after weighting")
        if self.has_guarantee:
            found = self.guarantee()
            rows["sigma_p_squared"] = (found.sigma_squared, MEASURED, "kurtosis constant of the weighted design")
            rows["rows_required"] = (found.rows_required, BOUND, f"for Theorem {found.theorem} of the p-norm paper")
            rows["excess_risk_bound"] = (found.bound, BOUND, found.message)
        return pd.DataFrame.from_dict(rows, "index", columns=["value", "basis", "meaning"]).rename_axis("quantity")

    def __repr__(self) -> str:
        return self.table().to_string(float_format="{:.4g}".format)

    def _repr_html_(self) -> str:
        return self.table().to_html(float_format="{:.4g}".format)
