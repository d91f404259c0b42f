"""Write a file or folder whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from orthostat.errors import OrthostatError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft beside `path`, and move it into place if the writing succeeds."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{uuid4().hex}{target.suffix}")
    try:
        yield draft
        draft.replace(target)
    except OSError as error:
        raise OrthostatError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from None
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()
