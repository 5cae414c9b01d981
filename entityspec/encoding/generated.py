"""Functions from generated source. Users' names and labels reach them as values, never as source text."""

import itertools
import linecache
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FunctionType

_serial_numbers = itertools.count()


def define(text: str, title: str, namespace: dict[str, object], attributes: Mapping[str, str]) -> FunctionType:
    """The function that `text` defines, whose lines tracebacks show.

    A read of an attribute that is a key of `attributes` becomes one of its value, which so never meets the parser.
    """
    code, file = _compile(text), f"<{title} #{next(_serial_numbers)}>"
    names = tuple(sys.intern(attributes.get(name, name)) for name in code.co_names)
    namespace["__builtins__"] = __builtins__
    function = FunctionType(code.replace(co_names=names, co_filename=file), namespace)
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    weakref.finalize(function, linecache.cache.pop, file, None)
    return function


@lru_cache(maxsize=1024)
def _compile(text: str) -> CodeType:
    return next(code for code in compile(text, "", "exec").co_consts if isinstance(code, CodeType))


class Source:
    """The text of a function of one argument, as it is written line by line."""

    def __init__(self, argument: str) -> None:
        self._lines, self._depth = [f"def generated({argument}):"], 1
        self._numbers = itertools.count()
        self.namespace: dict[str, object] = {}  # the function's globals
        self.types: dict[str, str] = {}  # for some variables, one that holds their type
        self._attributes: dict[str, str] = {}

    def add(self, *lines: str) -> None:
        self._lines += ("    " * self._depth + line for line in lines)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def variable(self, stem: str) -> str:
        """A name that nothing else has."""
        return f"{stem}{next(self._numbers)}"

    def constant(self, value: object, stem: str = "constant") -> str:
        """An expression for this value."""
        if value is None:
            return "None"
        self.namespace[name := self.variable(stem)] = sys.intern(value) if type(value) is str else value
        return name

    def attribute(self, name: str) -> str:
        """What to write after a dot to read this attribute."""
        self._attributes[stand_in := self.variable("attribute")] = name
        return stand_in

    def function(self, title: str) -> FunctionType:
        return define("\n".join(self._lines) + "\n", title, self.namespace, self._attributes)
