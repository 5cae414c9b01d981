"""The source that moves and turns a row's features into the frame of another entity's row, its anchor."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from entityspec.observer.plan import Plan
from entityspec.observer.reading import ReadingSource
from entityspec.observer.values import elements, real, turn
from entityspec.spec.features import Angle
from entityspec.spec.features.base import Slot


class Coordinate(NamedTuple):
    variable: str
    may_be_none: bool

    def if_there(self, statement: str) -> str:
        return f"if {self.variable} is not None: {statement}" if self.may_be_none else statement


class Frame:
    """Reads the position and the heading of the one object in the list `anchors`. `is_there` says if it has them."""

    def __init__(self, source: ReadingSource, plan: Plan, anchors: str) -> None:
        assert plan.anchor
        self.source, self.plan = source, plan
        self.is_there, self.cos, self.sin = map(source.variable, ["has_anchor", "cos", "sin"])
        angles = [plan.anchor.slots[plan.source.heading]] if plan.source.heading else []
        self.period, self.heading = getattr(angles[0].feature, "period", 0) if angles else 0, ""
        source.add(f"{self.is_there} = False")
        with source.block(f"for anchor in {anchors}"):
            values = source.features(plan.anchor, "anchor", plan.origin + angles)
            origin = self._numbers(plan.origin, values[: len(plan.origin)])
            heading = self._numbers(angles, values[len(plan.origin) :])
            for each in origin + heading:
                if each.may_be_none:  # a height may be missing
                    source.add(
                        f"if {each.variable} is None: {f'{each.variable} = 0' if each in origin[2:] else 'break'}"
                    )
                source.add(f"if {each.variable} - {each.variable}: {source.call(real, each.variable)}")
            source.add(f"{self.is_there} = True")
            self.origin = [each.variable for each in origin]
            if heading:
                self.heading = heading[0].variable
                source.add(f"{self.cos}, {self.sin} = {source.call(turn, self.heading, repr(self.period))}")

    def _numbers(self, slots: Sequence[Slot], values: Sequence[str]) -> list[Coordinate]:
        """Each element of these features as one of Python's numbers, since NumPy's would round, or wrap round."""
        source, found = self.source, []
        for slot, value in zip(slots, values, strict=True):
            source.blame(value)
            parts = _parts(slot, value)
            if slot.shape and slot.feature.optional:
                source.add(f"{' = '.join(parts)} = None")
            with source.block(f"if {value} is not None") if slot.feature.optional else nullcontext():
                if slot.shape:
                    is_plain = f"type({value}) is tuple and len({value}) == {len(parts)}"
                    unpacked = source.call(elements, value, str(len(parts)))
                    source.add(f"{', '.join(parts)}, = {value} if {is_plain} else {unpacked}")
                for part in parts:
                    is_unusual = "True" if source.careful else f"type({part}) is not float and type({part}) is not int"
                    source.add(f"if {is_unusual}: {part} = {source.call(real, part)}")
            found += [Coordinate(part, slot.feature.optional) for part in parts]
        return found

    def limit(self, reach: float | str) -> None:
        """Set `reach`, a squared distance. An x beyond `low` or `high` is out of reach, however it is rounded."""
        source, x = self.source, self.origin[0]
        if reach == math.inf:
            source.add(f"reach = high = {source.constant(math.inf)}; low = -high")
        else:
            source.add(f"reach = {reach}; margin = reach ** 0.5 * 1.000001 + abs({x}) * 1e-12 + 1e-150")
            source.add(f"low = {x} - margin; high = {x} + margin")

    def offsets(self, values: Mapping[str, str], is_limited: bool = False) -> list[Coordinate]:
        """Subtract the anchor's position, along the axes that both have. If limited, skip a row whose x is far off."""
        slots, given = self.plan.position, [values[slot.name] for slot in self.plan.position]
        position = self._numbers(slots[:1], given[:1])
        if is_limited and not position[0].may_be_none:
            self.source.add(f"if {position[0].variable} > high or {position[0].variable} < low: continue")
        position += self._numbers(slots[1:], given[1:])
        for each, origin in zip(position, self.origin, strict=False):
            self.source.add(each.if_there(f"{each.variable} -= {origin}"))
        return position

    def squared_distance(self, offsets: list[Coordinate]) -> str:
        """A row that has no position is infinitely far away."""
        shared = offsets[: len(self.origin)]
        sides = [f"({name} or 0)" if may_be_none else name for name, may_be_none in shared]
        total = " + ".join(f"{side} * {side}" for side in sides)
        lacking = " or ".join(f"{name} is None" for name, may_be_none in shared[:2] if may_be_none)
        return f"{self.source.constant(math.inf)} if {lacking} else {total}" if lacking else total

    def finish(self, values: Mapping[str, str], offsets: list[Coordinate]) -> None:
        """Turn what turns, and leave each feature in its variable."""
        plan = self.plan
        self._turn(plan.position, values, offsets)
        for group in plan.vectors:
            self._turn(group, values, self._numbers(group, [values[slot.name] for slot in group]))
        for name, slot in plan.slots.items() if self.heading else ():
            if isinstance(slot.feature, Angle) and name not in (plan.source.unturned or ()):
                (angle,) = self._numbers([slot], [values[name]])
                unit = "" if slot.feature.period == self.period else f" / {self.period!r} * {slot.feature.period!r}"
                self.source.add(angle.if_there(f"{angle.variable} -= {self.heading}{unit}"))

    def _turn(self, slots: Sequence[Slot], values: Mapping[str, str], numbers: list[Coordinate]) -> None:
        if self.heading and len(numbers) > 1:
            (x, y), cos, sin = (each.variable for each in numbers[:2]), self.cos, self.sin
            turned = f"{x} * {cos} + {y} * {sin}, {y} * {cos} - {x} * {sin}"
            if numbers[0].may_be_none or numbers[1].may_be_none:
                turned = f"(None, None) if {x} is None or {y} is None else ({turned})"
            self.source.add(f"{x}, {y} = {turned}")
        for slot in slots:
            if slot.shape:
                whole = Coordinate(values[slot.name], slot.feature.optional)
                self.source.add(whole.if_there(f"{whole.variable} = {', '.join(_parts(slot, whole.variable))},"))


def _parts(slot: Slot, value: str) -> list[str]:
    """The variables for the elements of a feature."""
    return [f"{value}_{number}" for number in range(slot.feature.width)] if slot.shape else [value]
