"""Fits side by side, laid out by maketables."""

import os
import re
from copy import copy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd

from orthostat.errors import OrthostatError, listing, require_choice
from orthostat.files import replacing
from orthostat.report.document import latex
from orthostat.report.numbers import label, number, p_value

# maketables writes every digit, and each cell is then rounded to suit its own standard error.
EXACT = "b:.17g* \n (se:.17g)"
EXACT_CELL = re.compile(r"(?P<estimate>[-+.\de]+)(?P<stars>\**)\s*\((?P<std_error>[-+.\de]+)\)")
NOTE = "Standard errors in parentheses. * p < 0.1, ** p < 0.05, *** p < 0.01."
ADJUSTED_NOTE = "Stars are unadjusted. Adjusted p-values are Romano and Wolf's, across outcomes and arms."
TIDY = ("estimate", "std_error", "p_value", "conf_low", "conf_high")
ENDINGS = (".tex", ".docx", ".html")
DEFAULTS: dict[str, Any] = {"coef_fmt": EXACT, "model_stats": ["N"], "notes": NOTE}


def _rounded(cell: Any) -> Any:
    found = EXACT_CELL.fullmatch(str(cell))
    if found is None or "-" in (found["estimate"], found["std_error"]):
        return cell
    estimate = float(found["estimate"])
    std_error = float(found["std_error"])
    return f"{number(estimate, std_error)}{found['stars']}\n({number(std_error, std_error)})"


def _latex_lines(cell: Any) -> str:
    """Escape a cell, and keep its line breaks."""
    return "\n".join(latex(line) for line in str(cell).split("\n"))


def coefficient_table(table: pd.DataFrame) -> pd.DataFrame:
    """A tidy table, under the names by which maketables reads it."""
    estimate = table.get("debiased", table["estimate"])
    columns = {
        "b": estimate,
        "se": table["std_error"],
        "t": estimate / table["std_error"],
        "p": table["p_value"],
        "ci95l": table["conf_low"],
        "ci95u": table["conf_high"],
    }
    return pd.DataFrame(columns).set_axis(list(map(label, table.index)))


def _tidy_columns(table: pd.DataFrame) -> list[Any]:
    """A tidy table as a column; or as one for each outcome, if it has several."""
    if lacking := [name for name in TIDY if name not in table]:
        raise OrthostatError(f"`table` takes fits and tidy tables, and this frame lacks {listing(lacking)}.")
    parts = {"": table}
    if table.index.names[0] == "outcome" and table.index.nlevels > 1:
        parts = {str(outcome): part.droplevel(0) for outcome, part in table.groupby(level=0, sort=False)}
    return [
        SimpleNamespace(__maketables_coef_table__=coefficient_table(part), __maketables_depvar__=outcome)
        for outcome, part in parts.items()
    ]


def _columns(fits: list[Any]) -> tuple[list[Any], dict[str, list[str]]]:
    """A fit for each column, where several outcomes get one each; and the rows of their adjusted p-values."""
    columns: list[tuple[Any, dict[str, float]]] = []
    for fit in fits:
        if isinstance(fit, pd.DataFrame):
            columns += [(column, {}) for column in _tidy_columns(fit)]
        else:
            columns += fit._table_columns() if hasattr(fit, "_table_columns") else [(fit, {})]
    contrasts = dict.fromkeys(contrast for _, adjusted in columns for contrast in adjusted)
    rows = {}
    for contrast in contrasts:
        heading = "Adjusted p" if len(contrasts) == 1 else f"Adjusted p, {contrast}"
        rows[heading] = [p_value(adjusted[contrast]) if contrast in adjusted else "" for _, adjusted in columns]
    return [fit for fit, _ in columns], rows


def _own_rows(fits: list[Any]) -> dict[str, list[str]]:
    """The statistics that some fits' designs add to a table."""
    statistics = [getattr(fit, "_table_statistics", {}) for fit in fits]
    return {name: [own.get(name, "") for own in statistics] for fit in statistics for name in fit}


class ComparisonTable:
    """What `table` returns. `frame` holds its cells."""

    def __init__(self, fits: Any, **options: Any) -> None:
        try:
            import maketables
        except ImportError:
            raise OrthostatError('`table` needs maketables. Install orthostat with its "tables" extra.') from None
        fits = list(fits) if isinstance(fits, list | tuple) else [fits]
        if not fits:
            raise OrthostatError("`table` needs at least one fit.")
        fits, adjusted = _columns(fits)
        if added := adjusted | _own_rows(fits):
            options["custom_model_stats"] = added | (options.get("custom_model_stats") or {})
        if adjusted:
            options.setdefault("notes", f"{NOTE} {ADJUSTED_NOTE}")
        try:
            self._table: Any = maketables.ETable(fits, **DEFAULTS | options)
        except (TypeError, ValueError, AssertionError) as error:
            reason = str(error).partition("\n")[0]
            raise OrthostatError(f"`table` cannot lay these out. {reason}") from None
        if "coef_fmt" not in options:
            self._table.df = self._table.df.map(_rounded)
        self.frame = self._table.df

    def as_latex(self) -> str:
        """Needs the booktabs, makecell, tabularx and threeparttable packages."""
        table = copy(self._table)
        table.df = table.df.map(_latex_lines).rename(index=latex, columns=latex)
        table.notes = latex(table.notes)
        if table.caption:
            table.caption = latex(table.caption)
        return table.make("tex")

    def as_html(self) -> str:
        return self._table.make("gt").as_raw_html()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a `.tex`, `.docx` or `.html` file."""
        suffix = Path(path).suffix.lower()
        require_choice("the file's ending", suffix, ENDINGS)
        with replacing(path) as draft:
            if suffix == ".docx":
                self._table.make("docx").save(str(draft))
            elif suffix == ".tex":
                draft.write_text(self.as_latex(), "utf-8")
            else:
                draft.write_text(f'<meta charset="utf-8">{self.as_html()}', "utf-8")
        return Path(path)

    _repr_html_ = as_html

    def __repr__(self) -> str:
        one_line_cells = self.frame.droplevel(0).map(lambda cell: " ".join(str(cell).split()))
        return f"{one_line_cells.to_string()}\n{self._table.notes}"


def table(fits: Any, path: str | os.PathLike[str] | None = None, **options: Any) -> ComparisonTable:
    """Set fits side by side, statsmodels' and pyfixest's too. It needs the `tables` extra.

    An effect shows its average, a policy its value, and a regression its coefficients.

    Args:
        fits: A list of results or tidy tables. Several outcomes get a column each.
        path: A `.tex`, `.docx` or `.html` file to write.
        options: For `maketables.ETable`, such as `labels`, `keep`, `caption` and `model_heads`.
    """
    laid_out = ComparisonTable(fits, **options)
    if path is not None:
        laid_out.save(path)
    return laid_out
