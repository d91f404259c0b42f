"""Pickling for objects that hold functions."""

import pickle
from typing import Any

import cloudpickle


def _restore(kind: type, state: bytes) -> Any:
    restored: Any = object.__new__(kind)
    vars(restored).update(pickle.loads(state))
    return restored


class Portable:
    """Formulas and losses hold functions, which only cloudpickle carries to another process."""

    def __reduce__(self) -> tuple:
        return _restore, (type(self), cloudpickle.dumps(vars(self)))
