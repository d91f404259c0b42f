"""A document of sentences, tables and figures, which renders as text, HTML, LaTeX or JSON."""

import json
import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from orthostat.report import numbers

WIDTH = 96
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


Block = str | Table | Figures | Listing


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def _wrapped(text: str, indent: int = 0) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent=" " * indent)


def _text(block: Block) -> str:
    if isinstance(block, str):
        return _wrapped(block)
    if isinstance(block, Listing):
        return f"{block.title}\n{textwrap.indent(block.text, '  ')}"
    assert isinstance(block, Table)
    if isinstance(block, Verdicts):
        width = max(map(len, block.frame.index), default=0) + 2
        lines = [
            _wrapped(f"{name:{width}}{row.status:9}{row.message}", width + 9) for name, row in block.frame.iterrows()
        ]
    else:
        lines = numbers.cells(block.frame).to_string(col_space=11).splitlines()
    return "\n".join([block.title, "-" * WIDTH, *map(str.rstrip, lines), *filter(None, [_wrapped(block.note)])])


def _latex(block: Block) -> str:
    if isinstance(block, str | Listing):
        return (
            latex(block)
            if isinstance(block, str)
            else "\\\\\n".join(map(latex, [block.title, *block.text.splitlines()]))
        )
    assert isinstance(block, Table)
    table = numbers.cells(block.frame)
    layout = r"llp{0.6\linewidth}" if isinstance(block, Verdicts) else "l" + "r" * table.shape[1]
    table = table[["Status", "Message"]] if isinstance(block, Verdicts) else table
    head, *body = (" & ".join(map(latex, row)) + r" \\" for row in [("", *table.columns), *table.itertuples()])
    rows = [rf"\begin{{tabular}}{{{layout}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(
        [
            r"\begin{table}[ht]\centering\small",
            rf"\caption{{{latex(block.title)}}}",
            *rows,
            rf"\par {latex(block.note)}",
            r"\end{table}",
        ]
    )


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    value = value.item() if isinstance(value, np.generic) else value
    return (None if np.isnan(value) else str(value)) if isinstance(value, float) and not np.isfinite(value) else value


@dataclass(frozen=True, repr=False)
class Document:
    """What `summary()` returns. It prints as text, and shows as HTML in a notebook."""

    title: str
    answer: Sequence[str]
    facts: dict[str, Any]
    sections: dict[str, Section]
    alerts: Sequence[str] = field(default=())

    @property
    def _blocks(self) -> list[Block]:
        return [
            block for section in self.sections.values() for block in section.blocks if not isinstance(block, Figures)
        ]

    def as_text(self) -> str:
        width = max(map(len, self.facts)) + 3
        facts = [_wrapped(f"{name + ':':{width}}{_fact(value)}", width) for name, value in self.facts.items()]
        head = "\n".join([self.title, "=" * WIDTH, *facts, "=" * WIDTH])
        return "\n\n".join([head, *map(_wrapped, [*self.alerts, *self.answer]), *map(_text, self._blocks)])

    def as_latex(self) -> str:
        """Needs the booktabs package."""
        facts = Listing(self.title, "\n".join(f"{name}: {_fact(value)}" for name, value in self.facts.items()))
        return "\n\n".join(map(_latex, [facts, *self.alerts, *self.answer, *self._blocks])) + "\n"

    def as_json(self) -> str:
        """Tables keep their numbers at full precision."""
        tables = {
            block.title: [
                {"name": numbers.label(key), **{k: _plain(v) for k, v in row.items()}}
                for key, row in block.frame.iterrows()
            ]
            for block in self._blocks
            if isinstance(block, Table)
        }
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
        loaders = [*([jinja2.FileSystemLoader(folder)] if folder else []), own, jinja2.PrefixLoader({"orthostat": own})]
        environment = jinja2.Environment(
            loader=jinja2.ChoiceLoader(loaders),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {
            "cells": lambda frame: numbers.cells(frame, pad=("\u2007", "\u2008")),
            "kind": lambda block: type(block).__name__,
            "textual": lambda frame: [not pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes],
            "fact": _fact,
        }
        return environment.get_template(template).render(document=self)

    __repr__ = __str__ = as_text

    def __contains__(self, text: str) -> bool:
        return text in self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def _fact(value: Any) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)
