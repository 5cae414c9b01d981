"""Values as Python source, for a reproduction that can be pasted. Text is always quoted by `repr`."""

import math
import sys
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from entityspec.spec.arrays import Array

_LONG = 24  # values; an array of more is written as its repeating part, if it has one
_LONGEST_PERIOD = 64
_LITERALS = {type(None), bool, int, float, str}


class Script:
    """Writes expressions, and gathers the imports that they need."""

    def __init__(self, *imports: str) -> None:
        self.imports = dict.fromkeys(imports)

    def text(self, lines: Iterable[str]) -> str:
        return "\n".join([*sorted(self.imports, key=lambda line: (line.startswith("from"), line)), "", *lines])

    def name_of(self, function: object, fallback: str) -> str:
        """A class or function by its name where an import finds it. Otherwise the reader supplies `fallback`."""
        if isinstance(function, partial):
            return self._partial(function, fallback)
        module, path = getattr(function, "__module__", None), getattr(function, "__qualname__", "<>").split(".")
        found: object = sys.modules.get(module or "")
        for name in path:
            found = getattr(found, name, None)
        if found is not function:
            return fallback
        if module != "__main__":
            self.imports[f"from {module} import {path[0]}"] = None
        return ".".join(path)

    def _partial(self, function: partial[Any], fallback: str) -> str:
        given = [*function.args, *function.keywords.values()]
        plain = set(map(type, given)) <= _LITERALS and all(map(str.isidentifier, function.keywords))
        if not plain or (name := self.name_of(function.func, fallback)) == fallback:
            return fallback
        self.imports["from functools import partial"] = None
        keywords = [f"{key}={self.of(value)}" for key, value in function.keywords.items()]
        return f"partial({', '.join([name, *map(self.of, function.args), *keywords])})"

    def of(self, value: object) -> str:
        if isinstance(value, Enum):
            return f"{self.name_of(type(value), type(value).__name__)}[{value.name!r}]"
        if isinstance(value, np.ndarray | np.generic):
            self.imports["import numpy as np"] = None
            if isinstance(value, np.ndarray):
                return self._array(value)
            return f"np.{type(value).__name__}({self.of(value.item())})"
        if isinstance(value, Mapping):
            return f"{{{', '.join(f'{self.of(key)}: {self.of(part)}' for key, part in value.items())}}}"
        if isinstance(value, list | tuple):
            parts = ", ".join(map(self.of, value))
            if hasattr(value, "_fields"):
                return f"{self.name_of(type(value), type(value).__name__)}({parts})"
            return f"[{parts}]" if isinstance(value, list) else f"({parts}{',' * (len(value) == 1)})"
        return f"float({str(value)!r})" if isinstance(value, float) and not math.isfinite(value) else repr(value)

    def _array(self, array: Array) -> str:
        dtype = "" if array.dtype == np.int64 and array.size else f", {str(array.dtype)!r}"
        if not array.size:
            return f"np.zeros({array.shape}{dtype})"
        flat = array.ravel()
        for period in range(1, min(_LONGEST_PERIOD, array.size // 2) if array.size > _LONG else 0):
            if np.array_equal(flat[period:], flat[:-period]):
                return f"np.resize({self._array(flat[:period])}, {array.shape})"
        return f"np.array({self.of(array.tolist())}{dtype})"
