"""Making the references of a drawn observation point at its rows, by row number or by id."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from entityspec.encoding.inputs import Rows
from entityspec.encoding.references import Reference
from entityspec.spec.actions.base import Id
from entityspec.spec.layout import GLOBAL
from entityspec.spec.spec import Spec

# Ways to give `count` rows their ids. Those that count down are row numbers too, but of other rows.
ID_STYLES: tuple[Callable[[int], list[Id]], ...] = (
    lambda count: list(range(count))[::-1],
    lambda count: [f"id {row}" for row in range(count)],
    lambda count: [2**62 + row for row in range(count)],
    lambda count: [(row, "a") for row in range(count)],
)


def point_at_rows(raw: dict[str, Any], reference: Reference, counts: Mapping[str, int]) -> None:
    """Turn any drawn numbers into some of `counts` rows. Odd ones count from the end, so the last row is common."""

    def pointing(value: Any) -> object:
        wanted, drawn = (reference.only, value) if reference.only else value
        if (target := next(filter(counts.get, [wanted, *reference.targets]), None)) is None:
            return None
        row = (-1 - drawn // 2 if drawn % 2 else drawn // 2) % counts[target]
        return row if reference.only else (target, row)

    _replace(raw, reference, pointing)


def with_ids(spec: Spec, raw: dict[str, Any], styles: Iterable[Callable[[int], list[Id]]]) -> dict[str, Any]:
    """The same observation with each entity as `Rows`, whose ids the references give in place of row numbers."""
    raw, ids = dict(raw), {name: style(len(raw[name])) for name, style in zip(spec.entities, styles, strict=False)}
    for reference in spec.compile().references:
        _replace(raw, reference, partial(_id_of, reference, ids))
    return raw | {name: Rows(raw[name], ids[name]) for name in ids}


def _id_of(reference: Reference, ids: Mapping[str, list[Id]], value: Any) -> object:
    """Where an id can stand alone, those of even rows do."""
    if reference.only:
        return ids[reference.only][value]
    target, row = value
    is_shared = sum(ids[target][row] in ids[each] for each in reference.targets) > 1
    return (target, ids[target][row]) if is_shared or row % 2 else ids[target][row]


def _replace(raw: dict[str, Any], reference: Reference, change: Callable[[Any], object]) -> None:
    def changed(row: tuple[Any, ...]) -> tuple[Any, ...]:
        value = row[position := reference.position]
        return (*row[:position], None if value is None else change(value), *row[position + 1 :])

    owner = reference.owner
    raw[owner] = changed(raw[owner]) if owner == GLOBAL else list(map(changed, raw[owner]))
