"""The summary and the report, of one fit or of several."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from orthostat.errors import OrthostatError
from orthostat.files import replacing
from orthostat.parallel import cores
from orthostat.portable import Portable
from orthostat.report.document import Block, Document, with_estimates

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound="Presented")


def on_cores(method: Callable[Concatenate[R, P], T]) -> Callable[Concatenate[R, P], T]:
    """Run a method on the cores that the fit was given."""

    @wraps(method)
    def run(self: R, /, *arguments: P.args, **options: P.kwargs) -> T:
        with cores(self._n_jobs):
            return method(self, *arguments, **options)

    return run


class Presented(Portable, ABC):
    """Whatever can write a document."""

    @property
    @abstractmethod
    def _n_jobs(self) -> int | None: ...

    @abstractmethod
    def _document(self, full: bool, labels: dict[str, str]) -> Document: ...

    @on_cores
    def summary(self) -> Document:
        """The main results. It prints as text and shows as HTML; see also its `as_latex` and `as_json`."""
        return self._document(full=False, labels={})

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
        return self._write_report(path, dict(labels or {}), templates)

    @on_cores
    def _write_report(
        self,
        path: str | os.PathLike[str],
        labels: dict[str, str],
        templates: str | os.PathLike[str] | None = None,
        added: Sequence[Block] = (),
    ) -> Path:
        with replacing(path) as draft:
            # A path that cannot be written should fail before the work is done.
            draft.touch()
            document = with_estimates(self._document(full=True, labels=labels), added)
            draft.write_text(document.as_html("report.html", templates), "utf-8")
        return Path(path)

    def _repr_html_(self) -> str:
        return self.summary().as_html()
