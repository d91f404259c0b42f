"""A document of sentences, tables and figures, which renders as text, HTML, LaTeX or JSON."""

import json
import os
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from orthostat.report import numbers

WIDTH = 96
STATUS_WIDTH = 9
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": "$<$", ">": "$>$", "≤": r"$\leq$", "∞": r"$\infty$", "²": "$^2$", "–": "--", "[": "{[}", "]": "{]}"}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def latex(text: object) -> str:
    return re.sub(r"\s+", " ", str(text)).translate(str.maketrans(LATEX))


@dataclass(frozen=True, eq=False)
class Table:
    title: str
    frame: pd.DataFrame
    note: str = ""


@dataclass(frozen=True, eq=False)
class Verdicts(Table):
    """A table of checks."""


@dataclass(frozen=True)
class Figures:
    """Inline SVG panels with one caption."""

    panels: Sequence[str]
    caption: str


@dataclass(frozen=True)
class Listing:
    """Lines to show as they are."""

    title: str
    text: str


# Only HTML shows figures.
Printable = str | Table | Listing
Block = Printable | Figures


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def _wrapped(text: str, indent: int = 0) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent=" " * indent)


def fact_text(value: Any) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)


def _text_rows(table: Table) -> list[str]:
    if not isinstance(table, Verdicts):
        return numbers.cells(table.frame).to_string(col_space=11).splitlines()
    name_width = max(map(len, table.frame.index), default=0) + 2
    return [
        _wrapped(f"{name:{name_width}}{row.status:{STATUS_WIDTH}}{row.message}", name_width + STATUS_WIDTH)
        for name, row in table.frame.iterrows()
    ]


def _text(block: Printable) -> str:
    if isinstance(block, str):
        return _wrapped(block)
    if isinstance(block, Listing):
        return f"{block.title}\n{textwrap.indent(block.text, '  ')}"
    lines = [block.title, "-" * WIDTH, *map(str.rstrip, _text_rows(block))]
    if block.note:
        lines.append(_wrapped(block.note))
    return "\n".join(lines)


def _latex_row(cells: Iterable[object]) -> str:
    return " & ".join(map(latex, cells)) + r" \\"


def _latex_table(table: Table) -> str:
    cells = numbers.cells(table.frame)
    layout = "l" + "r" * cells.shape[1]
    if isinstance(table, Verdicts):
        cells = cells[["Status", "Message"]]
        layout = r"llp{0.6\linewidth}"
    lines = [
        r"\begin{table}[ht]\centering\small",
        rf"\caption{{{latex(table.title)}}}",
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        _latex_row(["", *cells.columns]),
        r"\midrule",
        *map(_latex_row, cells.itertuples()),
        r"\bottomrule",
        r"\end{tabular}",
        rf"\par {latex(table.note)}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _latex(block: Printable) -> str:
    if isinstance(block, str):
        return latex(block)
    if isinstance(block, Listing):
        return "\\\\\n".join(map(latex, [block.title, *block.text.splitlines()]))
    return _latex_table(block)


def _json_value(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, float) or np.isfinite(value):
        return value
    return None if np.isnan(value) else str(value)


def _json_rows(table: Table) -> list[dict[Any, Any]]:
    return [
        {"name": numbers.label(key)} | {column: _json_value(value) for column, value in row.items()}
        for key, row in table.frame.iterrows()
    ]


@dataclass(frozen=True, repr=False)
class Document:
    """What `summary()` returns. It prints as text, and shows as HTML in a notebook."""

    title: str
    answer: Sequence[str]
    facts: dict[str, Any]
    sections: dict[str, Section]
    alerts: Sequence[str] = ()

    @property
    def _blocks(self) -> list[Printable]:
        blocks = [block for section in self.sections.values() for block in section.blocks]
        return [block for block in blocks if not isinstance(block, Figures)]

    def as_text(self) -> str:
        width = max(map(len, self.facts)) + 3
        facts = [_wrapped(f"{name + ':':{width}}{fact_text(value)}", width) for name, value in self.facts.items()]
        head = "\n".join([self.title, "=" * WIDTH, *facts, "=" * WIDTH])
        return "\n\n".join([head, *map(_wrapped, [*self.alerts, *self.answer]), *map(_text, self._blocks)])

    def as_latex(self) -> str:
        """Needs the booktabs package."""
        facts = Listing(self.title, "\n".join(f"{name}: {fact_text(value)}" for name, value in self.facts.items()))
        return "\n\n".join(map(_latex, [facts, *self.alerts, *self.answer, *self._blocks])) + "\n"

    def as_json(self) -> str:
        """Tables keep their numbers at full precision."""
        tables = {block.title: _json_rows(block) for block in self._blocks if isinstance(block, Table)}
        listings = {block.title: block.text.splitlines() for block in self._blocks if isinstance(block, Listing)}
        content = {
            "title": self.title,
            "alerts": self.alerts,
            "answer": self.answer,
            "facts": self.facts,
            "tables": tables,
            "listings": listings,
            "notes": [block for block in self._blocks if isinstance(block, str)],
        }
        return json.dumps(content, indent=1, allow_nan=False)

    def as_html(self, template: str = "summary.html", folder: str | os.PathLike[str] | None = None) -> str:
        """Templates in `folder` replace the package's, which they can extend as `orthostat/report.html`."""
        import jinja2

        own = jinja2.PackageLoader("orthostat_templates", ".")
        loaders: list[jinja2.BaseLoader] = [own, jinja2.PrefixLoader({"orthostat": own})]
        if folder:
            loaders.insert(0, jinja2.FileSystemLoader(folder))
        environment = jinja2.Environment(
            loader=jinja2.ChoiceLoader(loaders),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {
            # Spaces as wide as a digit and as a point align the decimals.
            "cells": lambda frame: numbers.cells(frame, pad=("\u2007", "\u2008")),
            "kind": lambda block: type(block).__name__,
            "textual": lambda frame: [not pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes],
            "fact": fact_text,
        }
        return environment.get_template(template).render(document=self)

    __repr__ = __str__ = as_text

    def __contains__(self, text: str) -> bool:
        return text in self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def with_estimates(document: Document, blocks: Sequence[Block]) -> Document:
    """The document, with these blocks ahead of its other estimates."""
    if not blocks:
        return document
    own = document.sections.get("estimates", Section("Estimates", []))
    others = {key: section for key, section in document.sections.items() if key != "estimates"}
    return replace(document, sections={"estimates": Section(own.title, [*blocks, *own.blocks])} | others)
