"""A spec's layout as text."""

import math

from entityspec.spec.actions import Choice, Continuous
from entityspec.spec.categories import Categories
from entityspec.spec.layout import ActionLayout, Field, Layout, Slot, mask_key


def describe(layout: Layout) -> str:
    lines = []
    for row in layout.rows.values():
        for key, field in row.fields.items():
            lines.append(_heading(key, field, layout))
            lines += _table([_feature(slot) for slot in row.slots if slot.key == key])
    for name, action in layout.actions.items():
        lines.append(f"action {name}: {_action(action)}")
        if action.action.masked:
            lines.append("  " + _heading(mask_key(name), layout.fields[mask_key(name)], layout))
    return "\n".join(lines)


def _heading(key: str, field: Field, layout: Layout) -> str:
    axes = list(map(str, field.shape))
    if field.entity is not None:
        max_count = layout.rows[field.entity].max_count
        axes.insert(0, "rows" if max_count is None else f"rows <= {max_count}")
    return f"{key}: ({', '.join(axes)}) {field.dtype}"


def _table(rows: list[tuple[str, str, str]]) -> list[str]:
    first, second = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    return [f"  {columns:>{first}}  {name:<{second}}  {text}" for columns, name, text in rows]


def _feature(slot: Slot) -> tuple[str, str, str]:
    feature = slot.feature
    columns = "" if slot.is_index else str(slot.start) if slot.stop - slot.start == 1 else f"{slot.start}:{slot.stop}"
    if isinstance(slot.rule, Categories):
        text = f"{'index' if slot.is_index else 'one-hot'} of {slot.rule}"
    elif slot.is_flag:
        text = "flag"
    else:
        text = _numbers(slot.rule.integer, feature.shape, feature.low, feature.high)  # type: ignore[union-attr]
        text += ", clipped" * slot.rule.clip + ", stored as 0..1" * slot.rule.normalize
    return columns, feature.name, text


def _numbers(integer: bool, shape: tuple[int, ...], low: float, high: float) -> str:
    text = "integer" if integer else "number"
    if shape:
        text = f"{' x '.join(map(str, shape))} {text}s"
    return text if math.isinf(low) and math.isinf(high) else f"{text} in {low}..{high}"


def _action(layout: ActionLayout) -> str:
    action = layout.action
    if isinstance(action, Choice):
        text = f"one of {action.choices}"
    elif isinstance(action, Continuous):
        text = _numbers(False, action.shape, action.low, action.high)
    else:
        text = f"a target among {', '.join(action.targets)}" + " or none" * action.optional
    return text if action.actors is None else f"{text}, for each {action.actors}"
