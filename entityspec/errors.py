"""The library's exceptions. Each message gives the place, the value, what was expected and the remedy."""

import reprlib
from collections.abc import Iterable


class EntitySpecError(Exception):
    """The base of every error that entityspec raises on purpose."""


class SpecError(EntitySpecError, ValueError):
    """A declaration is impossible, or lacks something that the requested use needs."""


class EncodeError(EntitySpecError, ValueError):
    """An observation, reward or discount does not fit its declaration."""


class ActionError(EntitySpecError, ValueError):
    """An action does not fit its declaration or the current observation."""


class RecordingError(EntitySpecError):
    """A recording cannot be written or read."""


_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
_brief.maxlist = _brief.maxtuple = 12


def show(value: object) -> str:
    """A value as a message quotes it: short, and without the wrapper of a NumPy scalar."""
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, int) and value.bit_length() > 256:  # repr refuses very long integers
        return f"an integer of {value.bit_length()} bits"
    return _brief.repr(value)


def suggest(name: object, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, or else all of them."""
    import difflib  # only errors need it

    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {show(known)}"
