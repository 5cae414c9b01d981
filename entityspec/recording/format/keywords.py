"""Which keywords of an env may be stored. Any text could be a secret, so only what is known to be safe is kept."""

import inspect
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np

from entityspec.errors import RecordingError, show
from entityspec.recording.format.values import Unstorable, ValuePacker, unpack

SECRET = "<secret>"  # stands for a value that was not kept
_MAX_BYTES = 1 << 20
_RENDER_MODES = ("human", "ansi", "ansi_list", "rgb_array", "rgb_array_list", "depth_array", "rgbd_tuple")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Under such a name even a number, or a default that was read from the environment, may be a secret.
_TELLING_NAME = re.compile(
    r"\b(pass|pwd|pw|pin|t?otp|pat|o?auth\w*|bearer|cookies?|creds?|jwt|salt|signature)\b|(token|key)s?\b"
    r"|pass(word|wd|phrase|code)|secret|credential"
)
_COUNT_NAME = re.compile(r"(max|min|num|n) ")
_PHRASE = re.compile(r"[\w ,./\\+-]*")  # unlike a URL, a header or a connection string
_QUOTED = re.compile(r"""["']([^"']*)["']""")


def names_to_keep(given: Any) -> list[str]:
    """The option `keep_keywords` as a list."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise RecordingError(f"keep_keywords = {show(given)}: expected the names of keywords")
    return names


def safe_keywords(keywords: Mapping[str, Any], maker: object = None, keep: Collection[str] = ()) -> dict[str, Any]:
    """Those of an env's or a wrapper's `keywords` that may be stored, as plain data.

    `maker` is what takes them: an env's id, an entry point, a class or a function. `keep` names keywords that are
    stored whatever they hold. Nothing is imported.
    """
    kept, pack, public = {}, ValuePacker(), _Public(maker)
    for name, value in keywords.items():
        with suppress(Unstorable, RecursionError):
            if len(packed := pack(value, name)) <= _MAX_BYTES and (name in keep or public.allows(name, value)):
                kept[name] = unpack(packed)
    return kept


class _Public:
    """What the code and the registrations of an env say about its keywords."""

    def __init__(self, maker: Any) -> None:
        registered = gymnasium.registry.get(maker.rpartition(":")[2]) if isinstance(maker, str) else None
        self._entry_point = registered.entry_point or registered.vector_entry_point if registered else maker

    def allows(self, name: object, value: object) -> bool:
        if name and _may_name_a_secret(name, value):
            return value is None or isinstance(value, bool | np.bool_)
        if isinstance(value, Mapping):
            return all(self.allows("", key) and self.allows(key, child) for key, child in value.items())
        if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
            return self.allows("", value.tolist())
        if isinstance(value, list | tuple | set | frozenset):
            return all(self.allows("", each) for each in value)
        if isinstance(value, str) and not isinstance(value, Enum):
            return value in self._texts
        return not isinstance(value, bytes | bytearray)

    @cached_property
    def _texts(self) -> set[str]:
        maker: Any = self._entry_point
        found: list[Any] = ["", _RENDER_MODES]
        found += [each.kwargs for each in gymnasium.registry.values() if maker and each.entry_point == maker]
        if isinstance(maker, str):
            module, _, name = maker.partition(":")
            maker = getattr(sys.modules.get(module), name, None)
        while isinstance(maker, partial):  # whose keywords were given at run time
            maker = maker.func
        with suppress(TypeError, ValueError):  # it has no signature
            for parameter in inspect.signature(maker).parameters.values():
                annotation = str(parameter.annotation)
                found += [{parameter.name: parameter.default}, _QUOTED.findall(annotation) * ("Literal[" in annotation)]
        return {text for text in _texts_in(found) if _PHRASE.fullmatch(text)}


def _may_name_a_secret(name: object, value: object) -> bool:
    words = " ".join(_WORDS.findall(str(name))).lower()
    return bool(_TELLING_NAME.search(words)) and not (_COUNT_NAME.match(words) and isinstance(value, int | np.integer))


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _texts_in([pair for pair in value.items() if not _may_name_a_secret(*pair)])
    elif isinstance(value, list | tuple | set | frozenset):
        for each in value:
            yield from _texts_in(each)
