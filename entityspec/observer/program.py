"""The function that an observer runs, generated from its plans.

First each entity's rows are chosen, and then they are built. The careful function is the same with more checks,
and knows where in the state each value is. It runs only to word an error.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from entityspec.encoding.inputs import Rows, Traced
from entityspec.encoding.paths import Cursor
from entityspec.errors import EncodeError
from entityspec.observer.links import Links
from entityspec.observer.plan import Plan
from entityspec.observer.reading import EnumValues, ReadingSource
from entityspec.observer.rows import RowsWriter
from entityspec.spec.checks import BadValue
from entityspec.spec.spec import Spec


def generate(
    spec: Spec, plans: Mapping[str, Plan], enum_values: EnumValues, find_fault: Callable[[Any], str | None] | None
) -> Callable[[Any], Traced]:
    """With no `find_fault` to leave errors to, the function is the careful one, and takes a `Cursor`."""
    source = ReadingSource(find_fault is None, enum_values)
    links = Links(source, spec, plans)
    writers = [RowsWriter(source, links, plan) for plan in plans.values()]
    source.blame(None)
    with source.block("try") if source.careful else nullcontext():
        for writer in writers:
            writer.choose()
        for writer in writers:
            writer.build()
        source.add(f"raw = {source.call(Traced)}")
        for name in spec.layout.rows:
            _hand_over(source, links, name)
        for action in spec.layout.masked:
            links.mask(action)
    if source.careful:
        source.add(f"except {source.constant(BadValue)} as bad: raise {source.call(_located, 'at', 'bad')} from None")
    source.add(f"raw.state = state; raw.find_fault = {source.constant(find_fault)}", "return raw")
    return source.function("observer")


def _hand_over(source: ReadingSource, links: Links, name: str) -> None:
    kept, key = links.kept[name], source.constant(name, "key")
    if kept.plan.is_global:
        source.add(f"raw[{key}], = {kept.rows}")
    elif not kept.has_ids:
        source.add(f"raw[{key}] = {kept.rows}")
    else:  # for a few rows, the constructor of Rows would cost as much as reading them
        source.add(f"raw[{key}] = given = {source.call(object.__new__, source.constant(Rows))}")
        source.add(f"given.rows = {kept.rows}; given.ids = tuple({kept.ids})")
        source.add(f"given.is_batch = False; given.known_unique = {links.are_unique(name)}")


def _located(at: Cursor | None, bad: BadValue) -> EncodeError:
    message = f"{at.place if at else ''}{bad}"
    return EncodeError(message[1:] if message.startswith(".") else f"state{message}")
