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
TOKEN = re.compile(
    r"""
    `(?P<quoted>[^`]*)`                                # a column's name in backticks
    | Q\((?P<mark>["'])(?P<asked>.*?)(?P=mark)\)       # or in Q("...")
    | "[^"]*" | '[^']*'                                # a string, which is left alone
    | (?P<word>[\w.]+)                                 # a name or a number, with any dots
    | \^
    """,
    re.VERBOSE,
)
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
    """Some terms, without the intercept. Alias i stands for `columns[i]`; `context` holds the caller's variables."""

    terms: tuple[Term, ...]
    columns: Sequence[str]
    context: Mapping[str, Any]

    @property
    def _text(self) -> str:
        return " ".join(map(str, self.terms))

    def spelled(self, text: object) -> str:
        """The text, with the user's names in place of the aliases."""
        return ALIAS.sub(lambda match: self.columns[int(match[1])], str(text))

    def aliases(self, text: object = None) -> dict[str, str]:
        """The alias and name of each column in `text`, or in the whole part."""
        found = ALIAS.finditer(self._text if text is None else str(text))
        return {match[0]: self.columns[int(match[1])] for match in found}

    @property
    def variables(self) -> list[str]:
        return list(self.aliases().values())

    @property
    def declared_factors(self) -> set[str]:
        """Columns wrapped in `C()` or `factor()`."""
        found = re.findall(r"\b(?:C|factor)\(_v(\d+)_[,)]", self._text)
        return {self.columns[int(number)] for number in found}

    @property
    def label(self) -> str:
        return " + ".join(map(self.spelled, self.terms))

    @property
    def is_single(self) -> bool:
        """Whether this is one term, and not an interaction."""
        return len(self.terms) == 1 and len(self.terms[0].factors) == 1

    def require_one_outcome(self) -> None:
        if not self.is_single:
            raise OrthostatError(
                f"The outcome must be one term, not {self.label or '1'!r}. Wrap arithmetic in `I()`. "
                "Only a call that estimates effects takes several outcomes, written as `Y1 + Y2 ~ T`."
            )

    def keeping(self, terms: Sequence[Term]) -> "Part":
        return Part(tuple(terms), self.columns, self.context)


def _alias(position: int) -> str:
    return f"_v{position}_"


def _is_not_a_name(word: str, before: str, after: str) -> bool:
    """Whether a word between these two stretches of text is something that no column could be."""
    is_number = re.fullmatch(r"[\d.]+(e\d*)?", word)
    is_keyword_argument = re.match(r"=[^=]", after)
    is_attribute_of_result = word.startswith(".") and before[-1:] in ")]`"
    return bool(is_number or is_keyword_argument or is_attribute_of_result)


class _Translator:
    """Put a formula into aliases. `context` collects the names that it takes from the caller's `scope`."""

    def __init__(self, columns: Sequence[str], scope: Mapping[str, Any]) -> None:
        self.aliases = {name: _alias(i) for i, name in enumerate(columns)}
        self.scope = scope
        self.context: dict[str, Any] = {}

    def translate(self, text: str) -> str:
        return TOKEN.sub(self._token, text)

    def _token(self, match: re.Match[str]) -> str:
        quoted = match["quoted"] or match["asked"]
        if quoted is not None:
            if quoted not in self.aliases:
                raise self._no_such_column(quoted)
            return self.aliases[quoted]
        if match[0] == "^":
            return "**"
        if match[0] == ".":
            return DOT
        before = match.string[: match.start()].rstrip()
        after = match.string[match.end() :].lstrip()
        if match["word"] is None or _is_not_a_name(match["word"], before, after):
            return match[0]
        return self._name(match["word"], called=after.startswith("("))

    def _name(self, word: str, called: bool) -> str:
        """A dot may be part of a column's name, or lead to an attribute. The first reading that fits is taken."""
        if word in self.aliases and not called:
            return self.aliases[word]

        # A column's method, as in `x.clip(0)`.
        owner, _, method = word.rpartition(".")
        if called and owner in self.aliases and owner not in ("np", "pd"):
            return f"{self.aliases[owner]}.{method}"

        head, dot, attributes = word.partition(".")
        if head == "lag":
            raise OrthostatError("`lag` would run across units. Make the lagged column first, with groupby and shift.")

        # A function, module or value of the caller's. A whole table by that name is more likely a misspelt column.
        is_callers = head in self.scope and head not in FUNCTIONS
        if is_callers and (called or dot or np.ndim(self.scope[head]) < 2):
            self.context[head] = self.scope[head]
            return word

        # A column's attribute, as in `x.values`.
        if head in self.aliases and dot and not called:
            return f"{self.aliases[head]}.{attributes}"

        if head in FUNCTIONS or keyword.iskeyword(head) or hasattr(builtins, head):
            return word
        if called:
            raise OrthostatError(f"The formula calls {word!r}, which is not defined.")
        raise self._no_such_column(word)

    def _no_such_column(self, name: str) -> OrthostatError:
        return OrthostatError(f"The formula names {name!r}, which is not a column. {suggestion(name, self.aliases)}")


def _operations(root: Any) -> Iterator[ASTNode]:
    """Every operation in a parsed formula. A sum of thousands of terms is too deep for recursion."""
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, ASTNode):
            pending += node.args
            yield node


def _refuse_misreadings(text: str, blank: Part) -> None:
    """Refuse `x^2` and `a - b`, which look like arithmetic but would be read as just `x` and `a`."""
    for node in _operations(DefaultFormulaParser().get_ast(text)):
        symbol = node.operator.symbol
        if symbol not in ("-", "**") or len(node.args) != 2:
            continue
        left, right = ({str(term) for term in argument.to_terms()} for argument in node.args)
        if symbol == "**" and len(left - {"1"}) == 1 and DOT not in left:
            power = f"{blank.spelled(*left)}^{''.join(right)}"
            raise OrthostatError(f"In a formula `{power}` is not a power. Write `I({power})`.")
        absent = right - left - {"1"}
        if symbol == "-" and absent and not any(DOT in term for term in left):
            raise OrthostatError(
                f"In a formula `- {blank.spelled(min(absent))}` removes a term, and that term is not there. "
                "For a difference write `I(a - b)`; for a range of columns, list each one."
            )


def _parts(text: str, blank: Part) -> list[Part]:
    formula: Any = Formula(text)
    if not hasattr(formula, "lhs") or isinstance(formula.lhs, tuple):
        raise OrthostatError("The formula needs one outcome, then `~`, as in `Y ~ T | X1 + X2`.")
    right_sides = formula.rhs if isinstance(formula.rhs, tuple) else (formula.rhs,)
    if any(len(side) and "1" not in map(str, side) for side in right_sides):
        raise OrthostatError(
            "Every class has an intercept, so the formula cannot remove it. Leave out the `0 +` or `- 1`."
        )
    return [blank.keeping([term for term in side if str(term) != "1"]) for side in (formula.lhs, *right_sides)]


def _unused_columns(parts: Sequence[Part], columns: Sequence[str], reserved: Collection[str]) -> str:
    """What a dot stands for: the sum of the columns that are neither reserved nor in another part."""
    taken = {name for part in parts if DOT not in str(part.terms) for name in part.variables}
    free = [_alias(i) for i, name in enumerate(columns) if name not in taken and name not in reserved]
    return f"({' + '.join(free) or 1})"


def _require_a_column_in_each_factor(part: Part) -> None:
    for term in part.terms:
        for factor in term.factors:
            if not part.aliases(factor):
                name = part.spelled(factor)
                raise OrthostatError(f"The term {name!r} uses no column. {suggestion(name, part.columns)}")


def parse(text: str, columns: Sequence[str], reserved: Collection[str], scope: Mapping[str, Any]) -> list[Part]:
    """The outcome, then each part of the right-hand side. A dot leaves out the `reserved` columns."""
    if not isinstance(text, str):
        raise OrthostatError(f"The formula must be text, such as 'Y ~ T | X1 + X2', not a {type(text).__name__}.")
    translator = _Translator(columns, scope)
    aliased = translator.translate(text)
    blank = Part((), columns, translator.context)
    if aliased.count(DOT) > 1:
        raise OrthostatError("A formula can have only one `.`: it takes every column that has no other role.")
    if re.search(r"\|\s*(\||$)", aliased):
        raise OrthostatError("The formula has an empty part. Write `1` for no modifiers, as in `Y ~ T | 1 | W`.")
    try:
        _refuse_misreadings(aliased, blank)
        parts = _parts(aliased, blank)
        if DOT in aliased:
            expanded = aliased.replace(DOT, _unused_columns(parts, columns, reserved))
            parts = _parts(expanded, blank)
    except (FormulaicError, SyntaxError) as error:
        reason = blank.spelled(str(error).splitlines()[0])
        raise OrthostatError(f"The formula {text!r} cannot be read. {reason} Wrap arithmetic in `I()`.") from None
    for part in parts:
        _require_a_column_in_each_factor(part)
    return parts


def require_separate(role: str, variables: Collection[str], other_role: str, others: Collection[str]) -> None:
    if variables and set(variables) <= set(others):
        raise OrthostatError(f"{listing(variables)} is both {role} and {other_role}. A column can have one role.")
