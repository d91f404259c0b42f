"""Parse a formula with formulaic, and refuse the forms that it would misread.

Columns go by aliases inside formulaic, so that any name works anywhere and none hides a function.
"""

import builtins
import keyword
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Term
from formulaic.transforms import TRANSFORMS

from orthostat.errors import OrthostatError, listing, suggestion

FUNCTIONS = TRANSFORMS | {
    "factor": TRANSFORMS["C"],
    "sqrt": np.sqrt,
    "log1p": np.log1p,
    "exp10": lambda x: 10.0**x,
}
TOKEN = re.compile(r"""`(?P<quoted>[^`]*)`|Q\((?P<q>["'])(?P<asked>.*?)(?P=q)\)|"[^"]*"|'[^']*'|(?P<word>[\w.]+)|\^""")
ALIAS = re.compile(r"_v(\d+)_")
DOT = "_dot_"


def caller_scope() -> Mapping[str, Any]:
    """The variables of the first caller outside the package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("orthostat", "contextlib"):
        frame = frame.f_back
    return frame.f_globals | dict(frame.f_locals)


@dataclass(frozen=True)
class Part:
    """Some terms, without the intercept. Alias i stands for `columns[i]`."""

    terms: tuple[Term, ...]
    columns: Sequence[str]
    context: Mapping[str, Any]

    def spelled(self, text: object) -> str:
        return ALIAS.sub(lambda match: self.columns[int(match[1])], str(text))

    def aliases(self, text: object = None) -> dict[str, str]:
        """The alias and name of each column in `text`, or in the whole part."""
        found = ALIAS.finditer(" ".join(map(str, self.terms)) if text is None else str(text))
        return {match[0]: self.columns[int(match[1])] for match in found}

    @property
    def variables(self) -> list[str]:
        return list(self.aliases().values())

    @property
    def declared_factors(self) -> set[str]:
        """Columns wrapped in `C()` or `factor()`."""
        found = re.findall(r"\b(?:C|factor)\(_v(\d+)_[,)]", " ".join(map(str, self.terms)))
        return {self.columns[int(number)] for number in found}

    @property
    def label(self) -> str:
        return " + ".join(map(self.spelled, self.terms))

    def keeping(self, terms: Sequence[Term]) -> "Part":
        return Part(tuple(terms), self.columns, self.context)


def _alias(text: str, columns: Sequence[str], scope: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The formula in aliases, and the names that it takes from the caller."""
    numbers, context = {name: i for i, name in enumerate(columns)}, {}

    def unknown(name: str) -> OrthostatError:
        return OrthostatError(f"The formula names {name!r}, which is not a column. {suggestion(name, columns)}")

    def substitute(match: re.Match[str]) -> str:
        if (name := match["quoted"] or match["asked"]) is not None:
            if name not in numbers:
                raise unknown(name)
            return f"_v{numbers[name]}_"
        word, before, after = match["word"], text[: match.start()].rstrip(), text[match.end() :].lstrip()
        if word is None:
            return "**" if match[0] == "^" else match[0]
        if word == ".":
            return DOT
        if (
            re.fullmatch(r"[\d.]+(e\d*)?", word)
            or re.match(r"=[^=]", after)
            or (word[0] == "." and before[-1:] in ")]`")
        ):
            return word
        called, (head, dot, rest) = after.startswith("("), word.partition(".")
        if word in numbers and not called:
            return f"_v{numbers[word]}_"
        owner, _, method = word.rpartition(".")
        if owner in numbers and called and owner not in ("np", "pd"):
            return f"_v{numbers[owner]}_.{method}"
        if head == "lag":
            raise OrthostatError("`lag` would run across units. Make the lagged column first, with groupby and shift.")
        if head in scope and (head not in FUNCTIONS) and (called or dot or np.ndim(scope[head]) < 2):
            context[head] = scope[head]
        elif head in numbers and not called and dot:
            return f"_v{numbers[head]}_.{rest}"
        elif not (head in FUNCTIONS or keyword.iskeyword(head) or hasattr(builtins, head)):
            raise OrthostatError(f"The formula calls {word!r}, which is not defined.") if called else unknown(word)
        return word

    return TOKEN.sub(substitute, text), context


def _operations(node: Any) -> Iterator[ASTNode]:
    pending = [node]
    while pending:
        if isinstance(node := pending.pop(), ASTNode):
            pending += node.args
            yield node


def _refuse_misreadings(text: str, blank: Part) -> None:
    for node in _operations(DefaultFormulaParser().get_ast(text)):
        if node.operator.symbol not in ("-", "**") or len(node.args) != 2:
            continue
        left, right = ({str(term) for term in argument.to_terms()} for argument in node.args)
        if node.operator.symbol == "**" and len(left - {"1"}) == 1 and DOT not in left:
            power = f"{blank.spelled(*left)}^{''.join(right)}"
            raise OrthostatError(f"In a formula `{power}` is not a power. Write `I({power})`.")
        if node.operator.symbol == "-" and (absent := right - left - {"1"}) and not any(DOT in term for term in left):
            raise OrthostatError(
                f"In a formula `- {blank.spelled(min(absent))}` removes a term, and that term is not there. "
                "For a difference write `I(a - b)`; for a range of columns, list each one."
            )


def _parts(text: str, blank: Part) -> list[Part]:
    formula: Any = Formula(text)
    if not hasattr(formula, "lhs") or isinstance(formula.lhs, tuple):
        raise OrthostatError("The formula needs one outcome, then `~`, as in `Y ~ T | X1 + X2`.")
    sides = [formula.lhs, *(formula.rhs if isinstance(formula.rhs, tuple) else [formula.rhs])]
    if any(len(side) and "1" not in map(str, side) for side in sides[1:]):
        raise OrthostatError(
            "Every class has an intercept, so the formula cannot remove it. Leave out the `0 +` or `- 1`."
        )
    return [blank.keeping([term for term in side if str(term) != "1"]) for side in sides]


def parse(text: str, columns: Sequence[str], reserved: Collection[str], scope: Mapping[str, Any]) -> list[Part]:
    """The outcome, then each part of the right-hand side. A dot leaves out the `reserved` columns."""
    if not isinstance(text, str):
        raise OrthostatError(f"The formula must be text, such as 'Y ~ T | X1 + X2', not a {type(text).__name__}.")
    aliased, context = _alias(text, columns, scope)
    blank = Part((), columns, context)
    if aliased.count(DOT) > 1:
        raise OrthostatError("A formula can have only one `.`: it takes every column that has no other role.")
    if re.search(r"\|\s*(\||$)", aliased):
        raise OrthostatError("The formula has an empty part. Write `1` for no modifiers, as in `Y ~ T | 1 | W`.")
    try:
        _refuse_misreadings(aliased, blank)
        parts = _parts(aliased, blank)
        if DOT in aliased:
            taken = {name for part in parts if DOT not in str(part.terms) for name in part.variables}
            free = [f"_v{i}_" for i, name in enumerate(columns) if name not in taken and name not in reserved]
            parts = _parts(aliased.replace(DOT, f"({' + '.join(free) or 1})"), blank)
    except (FormulaicError, SyntaxError) as error:
        reason = blank.spelled(str(error).splitlines()[0])
        raise OrthostatError(f"The formula {text!r} cannot be read. {reason} Wrap arithmetic in `I()`.") from None
    for factor in (factor for part in parts for term in part.terms for factor in term.factors):
        if not blank.aliases(factor):
            name = blank.spelled(factor)
            raise OrthostatError(f"The term {name!r} uses no column. {suggestion(name, columns)}")
    if len(parts[0].terms) != 1 or len(parts[0].terms[0].factors) != 1:
        raise OrthostatError(f"The outcome must be one term, not {parts[0].label!r}. Wrap arithmetic in `I()`.")
    return parts


def require_separate(role: str, variables: Collection[str], other_role: str, others: Collection[str]) -> None:
    if variables and set(variables) <= set(others):
        raise OrthostatError(f"{listing(variables)} is both {role} and {other_role}. A column can have one role.")
