"""The library's exceptions. Each message gives the place, the value, what was expected and the remedy."""

import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType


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


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes around the imports that the extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed: it comes with entityspec's {extra!r} extra "
            f'(in a clone, pip install ".[{extra}]")',
            name=error.name,
        ) from error


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def explains_itself(error: BaseException) -> bool:
    return isinstance(error, EntitySpecError | OSError | ImportError) or type(error).__module__ == "gymnasium.error"


def place_of(error: BaseException) -> str | None:
    """As "file:line": the last line of the user's own code on the way to a caught error, or else where it arose."""
    import sysconfig
    import traceback
    from pathlib import Path

    def file_of(frame: FrameType) -> str:
        file = frame.f_code.co_filename  # which cloudpickle replaces in code that it sends to a worker
        return str(frame.f_globals.get("__file__", file)) if file == "<dynamic-code>" else file

    def is_own(file: str) -> bool:
        path = Path(file)
        is_library = {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, libraries))
        return not is_library and path.is_file()

    libraries = Path(__file__).parent, Path(sysconfig.get_path("stdlib"))
    places = [(file_of(frame), line) for frame, line in traceback.walk_tb(error.__traceback__)]
    chosen = [place for place in places if is_own(place[0])] or ([] if explains_itself(error) else places)
    return "{}:{}".format(*chosen[-1]) if chosen else None


def note_origin(error: BaseException, when: str = "") -> str:
    """Say in a note where a caught error arose, and return that. Unlike a traceback, a note leaves its process."""
    for note in getattr(error, "__notes__", ()):
        if note.startswith(("raised at ", "raised in ")):
            return str(note)
    place = place_of(error)
    parts = [f"at {place}"] * bool(place) + [f"in {when}"] * bool(when)
    note = f"raised {', '.join(parts)}" if parts else ""
    if note:
        error.add_note(note)
    return note
