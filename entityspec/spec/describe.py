"""A spec's layout as text, or as a table for notebooks."""

from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.features.base import Slot
from entityspec.spec.html_tables import html_table
from entityspec.spec.layout import Layout


def describe(layout: Layout) -> str:
    lines = []
    for row in layout.rows.values():
        for key in row.fields:
            lines.append(_heading(key, layout))
            lines += _table([(_columns(slot), slot.name, slot.describe()) for slot in row.slots if slot.key == key])
    for name, action in layout.actions.items():
        lines.append(f"action {name}: {_describe_action(action)}")
        if action.masked:
            lines.append("  " + _heading(action.mask_key, layout))
    return "\n".join(lines)


def describe_as_html(layout: Layout) -> str:
    rows = []
    for name, row in layout.rows.items():
        owner = name if row.max_count is None else f"{name} (up to {row.max_count:,})"
        features = [(slot.name, slot.describe()) for slot in row.slots] or [("", "no features")]
        rows += [("" if position else owner, *feature) for position, feature in enumerate(features)]
    rows += [
        ("action", name, _describe_action(each) + ", masked" * each.masked) for name, each in layout.actions.items()
    ]
    return html_table("Spec", ["of", "name", "values"], rows)


def _describe_action(action: ActionLayout) -> str:
    actors = f", for each {' and '.join(action.actors)}" if action.actors else ""
    conditions = [
        f"{choice.name} is {'this row' if choice.name in action.picked_by else choice.describe_values(values)}"
        for choice, values in action.conditions
    ]
    when = f", when {' and '.join(conditions)}" if conditions else ""
    return f"{action.describe()}{actors}{when}{', or idle' * action.can_idle}"


def _heading(key: str, layout: Layout) -> str:
    field = layout.fields[key]
    axes = list(map(str, field.shape))
    if field.entities:
        max_count = layout.max_count(field.entities)
        axes.insert(0, "rows" if max_count is None else f"rows <= {max_count}")
    return f"{key}: ({', '.join(axes)}) {field.dtype}"


def _table(rows: list[tuple[str, str, str]]) -> list[str]:
    first, second = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    return [f"  {columns:>{first}}  {name:<{second}}  {text}" for columns, name, text in rows]


def _columns(slot: Slot) -> str:
    return {0: "", 1: str(slot.start)}.get(slot.stop - slot.start, f"{slot.start}:{slot.stop}")
