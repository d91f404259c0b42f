"""The keywords that entry points share, declared once for Python, `help()`, editors and the command line.

This module and each design's declaration import nothing heavy, so that `orthostat --help` answers at once.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias, get_args, get_origin

from orthostat.errors import OrthostatError, require_choice, require_count


class Frame(Protocol):
    """A pandas, polars or Dask DataFrame, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


class Fittable(Protocol):
    """An object from `orthostat.targets`, or a scikit-learn estimator."""

    def fit(self, *arguments: Any, **options: Any) -> Any: ...


class Labels(Protocol):
    """A list, an array or a Series, with an entry for each row."""

    def __len__(self) -> int: ...


ClassName: TypeAlias = Literal[
    "auto", "constant", "linear", "lasso", "sparse", "sieve", "kernel", "boost", "neural", "forest"
]
FunctionClass: TypeAlias = ClassName | Fittable | Sequence[ClassName | Fittable]
Columns: TypeAlias = str | Sequence[str]
PerArm: TypeAlias = float | str | Mapping[Any, float | str]
Scheme: TypeAlias = Literal["dml2", "dml1", "split"]


@dataclass(frozen=True)
class Shell:
    """How an option is typed on the command line, where that differs from Python.

    Attributes:
        help: Replaces the option's own description.
        kind: The type that the shell gives. A `Path` is a file of data, and is read.
        parse: Turns the text into the option's value.
        flag: Replaces the option's name.
        numeric: Whether any column that the option names must be read as numbers.
    """

    help: str = ""
    kind: Any = str | None
    parse: Callable[[str], Any] | None = None
    flag: str = ""
    numeric: bool = False


def parse_value(text: str) -> Any:
    """A number, a column name, or ARM=VALUE pairs."""
    if "=" in text:
        pairs = (pair.rpartition("=") for pair in text.split(","))
        return {arm.strip(): parse_value(value.strip()) for arm, _, value in pairs}
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def parse_classes(text: str) -> str | list[str]:
    return text.split(",") if "," in text else text


# Marks an option that may hold data. The reproducing call shows its name in place of its value.
BULKY = object()

FormulaOption: TypeAlias = Annotated[
    str,
    '`"Y ~ T | modifiers | controls"`. Formulas run Python, so they must be trusted.',
    Shell('Such as "Y ~ T | X1 + X2 | W1".'),
]
DataOption: TypeAlias = Annotated[
    Frame, "A pandas or polars DataFrame or an Arrow table; for `cate`, also Dask's. It is never changed.", BULKY
]
TargetOption: TypeAlias = Annotated[
    FunctionClass,
    "The class of functions to fit: a name, an object from `orthostat.targets`, a scikit-learn regressor, or a list "
    "of these, aggregated.",
    Shell(f"One of {', '.join(get_args(ClassName))}. Commas aggregate.", parse=parse_classes),
]
AbsorbOption: TypeAlias = Annotated[
    Columns | None,
    'Fixed effects, as `"firm + region^year + state[year]"`: by level, by combination, and with a slope.',
    Shell(),
]
StrataOption: TypeAlias = Annotated[
    Columns | None,
    "One or more columns that mark the blocks or pairs within which treatment was randomized.",
    Shell("A column that marks the blocks or pairs of a trial. It can be repeated.", list[str] | None),
]


class Option(NamedTuple):
    """What one field of a `Call` declares. Without a default, `default` is `dataclasses.MISSING`."""

    name: str
    kind: Any
    default: Any
    positional: bool
    description: str
    shell: Shell | None
    bulky: bool

    def shown(self, value: Any) -> str:
        """A value as code, on one line. One that may hold data is shown as the option's name."""
        scalar = isinstance(value, str | int | None) or getattr(value, "ndim", 1) == 0
        if self.bulky and not scalar:
            return self.name
        return " ".join(repr(value).split())


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How the pipeline runs."""

    learner: Annotated[
        FunctionClass | Mapping[Literal["outcome", "treatment"], FunctionClass],
        "The class for the nuisances: anything that `target` takes, a scikit-learn classifier, or "
        '`{"outcome": ..., "treatment": ...}`.',
        Shell("The class for the nuisances, named as for --target.", parse=parse_classes),
    ] = "auto"
    folds: Annotated[
        int | str | Labels | None,
        "A number, a column of labels, or a label for each row. By default 4, 3 or 2 as the rows grow.",
        Shell("A number, or a column of labels.", parse=parse_value),
        BULKY,
    ] = None
    repeats: Annotated[int, "Random splits. Each row's nuisance predictions are averaged over them."] = 1
    scheme: Annotated[
        Scheme,
        '`"dml2"` fits the target once on all rows, `"dml1"` averages a fit on each fold, and `"split"` fits the '
        "nuisances on one half and the target on the other.",
    ] = "dml2"
    seed: Annotated[int, "The same seed gives the same numbers on any number of cores."] = 0
    n_jobs: Annotated[int | None, "Cores to use; by default all."] = None
    progress: Annotated[
        bool | None, "Whether to show a bar. By default, on a terminal once a fit has run for two seconds."
    ] = None

    def __post_init__(self) -> None:
        require_choice("scheme", self.scheme, get_args(Scheme))
        require_count("repeats", self.repeats, 1)
        require_count("seed", self.seed, 0)
        if self.n_jobs is not None and not (isinstance(self.n_jobs, int) and self.n_jobs):
            raise OrthostatError(f"n_jobs={self.n_jobs!r} must be a number of cores, or -1 or None for all.")
        if self.scheme != "dml2" and self.repeats > 1:
            raise OrthostatError(f'`repeats` works with scheme="dml2", not with {self.scheme!r}.')


@dataclass(frozen=True, kw_only=True)
class Call(Settings):
    """The arguments that every entry point takes. A design adds its own in a subclass.

    Attributes:
        function: The entry point's name.
        distributable: Whether the data may be a Dask DataFrame.
        several_outcomes: Whether the formula may be `Y1 + Y2 ~ ...`. Each fit must then be an `EffectResult`.
        compares_arms: Whether the command line offers `--contrast`.
    """

    function: ClassVar[str]
    distributable: ClassVar[bool] = False
    several_outcomes: ClassVar[bool] = False
    compares_arms: ClassVar[bool] = False

    formula: FormulaOption = field(kw_only=False)
    data: DataOption = field(kw_only=False)
    target: TargetOption = "auto"
    cluster: Annotated[
        Columns | None,
        "One or two columns to cluster by.",
        Shell("A column to cluster by. Repeat it for two ways.", list[str] | None),
    ] = None
    weights: Annotated[str | None, "A column of sampling weights.", Shell(numeric=True)] = None
    missing: Annotated[
        Literal["drop", "keep", "raise"],
        '`"drop"` incomplete rows, `"keep"` those that lack only a covariate, or `"raise"`.',
    ] = "drop"

    @classmethod
    def options(cls) -> list[Option]:
        """The positional ones, and then the rest from the most particular to the most common."""
        declared = {}
        for own in fields(cls):
            assert get_origin(own.type) is Annotated
            kind, description, *marks = get_args(own.type)
            shell = next((mark for mark in marks if isinstance(mark, Shell)), None)
            declared[own.name] = Option(
                own.name, kind, own.default, not own.kw_only, description, shell, BULKY in marks
            )
        positional = [name for name, option in declared.items() if option.positional]
        by_class = [name for base in cls.__mro__[:-1] for name in base.__annotations__ if name in declared]
        return [declared[name] for name in dict.fromkeys(positional + by_class)]

    @property
    def settings(self) -> Settings:
        """Without the data, which a fit need not hold twice."""
        return Settings(**{own.name: getattr(self, own.name) for own in fields(Settings)})

    def role_keywords(self) -> dict[str, Any]:
        """What these options say to `Roles.read`."""
        return {"cluster": self.cluster, "weights": self.weights, "missing": self.missing}

    def __str__(self) -> str:
        """Code that reproduces the call."""
        arguments = []
        for option in self.options():
            shown = option.shown(getattr(self, option.name))
            if option.positional:
                arguments.append(shown)
            elif shown != repr(option.default) or option.name == "seed":
                arguments.append(f"{option.name}={shown}")
        return f"orthostat.{self.function}({', '.join(arguments)})"


@dataclass(frozen=True, kw_only=True)
class TreatmentCall(Call):
    """For an entry point whose treatment may have arms."""

    propensity: Annotated[
        PerArm | None,
        "Known assignment probabilities: a number, a column, or a dict of those by arm.",
        Shell(
            "Known assignment probabilities: a number, a column, or ARM=VALUE,ARM=VALUE.",
            parse=parse_value,
            numeric=True,
        ),
    ] = None
    baseline: Annotated[
        object,
        "The arm that the others are compared with. For `T1 * T2`, a dict of those by treatment.",
        Shell("The arm that the others are compared with. For T1 * T2, T1=ARM,T2=ARM."),
    ] = None
    clip: Annotated[
        float | None, "The least that an estimated propensity may be. By default, 2% of its arm's share of the rows."
    ] = None

    def role_keywords(self) -> dict[str, Any]:
        return super().role_keywords() | {"propensity": self.propensity, "baseline": self.baseline, "clip": self.clip}
