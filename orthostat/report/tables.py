"""Fits side by side, laid out by maketables."""

import os
import re
from copy import copy
from pathlib import Path
from typing import Any

from orthostat.errors import OrthostatError, require_choice
from orthostat.files import replacing
from orthostat.report.document import latex
from orthostat.report.numbers import number

EXACT = "b:.17g* \n (se:.17g)"
NOTE = "Standard errors in parentheses. * p < 0.1, ** p < 0.05, *** p < 0.01."
DEFAULTS: dict[str, Any] = {"coef_fmt": EXACT, "model_stats": ["N"], "notes": NOTE}


def _rounded(cell: Any) -> Any:
    if not (found := re.fullmatch(r"([-+.\de]+)(\**)\s*\(([-+.\de]+)\)", str(cell))) or "-" in (found[1], found[3]):
        return cell
    return f"{number(float(found[1]), float(found[3]))}{found[2]}\n({number(float(found[3]), float(found[3]))})"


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
        try:
            self._table: Any = maketables.ETable(fits, **DEFAULTS | options)
        except (TypeError, ValueError, AssertionError) as error:
            raise OrthostatError(f"`table` cannot lay these out. {str(error).partition(chr(10))[0]}") from None
        self.frame = self._table.df = self._table.df if "coef_fmt" in options else self._table.df.map(_rounded)

    def as_latex(self) -> str:
        """Needs the booktabs, makecell, tabularx and threeparttable packages."""
        table = copy(self._table)
        table.df = table.df.map(lambda cell: "\n".join(map(latex, str(cell).split("\n")))).rename(
            index=latex, columns=latex
        )
        table.notes, table.caption = latex(table.notes), table.caption and latex(table.caption)
        return table.make("tex")

    def as_html(self) -> str:
        return self._table.make("gt").as_raw_html()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a `.tex`, `.docx` or `.html` file."""
        require_choice("the file's ending", suffix := Path(path).suffix.lower(), (".tex", ".docx", ".html"))
        with replacing(path) as draft:
            if suffix == ".docx":
                self._table.make("docx").save(str(draft))
            else:
                draft.write_text(
                    self.as_latex() if suffix == ".tex" else f'<meta charset="utf-8">{self.as_html()}', "utf-8"
                )
        return Path(path)

    _repr_html_ = as_html

    def __repr__(self) -> str:
        return (
            self.frame.droplevel(0).map(lambda cell: " ".join(str(cell).split())).to_string() + f"\n{self._table.notes}"
        )
