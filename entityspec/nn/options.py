"""The options of an `EntityPolicy`, and what they come to for a spec."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Literal

from attrs import evolve, frozen

from entityspec.errors import SpecError, show, suggest
from entityspec.nn.attention import MAX_LAYERS
from entityspec.nn.embedding import MAX_WIDTH
from entityspec.spec.checks import check_count, check_sequence
from entityspec.spec.features import Flag
from entityspec.spec.layout import GLOBAL
from entityspec.spec.positions import Coordinate, check_position
from entityspec.spec.renaming import Renaming
from entityspec.spec.spec import Spec, check_spec_argument


@frozen(kw_only=True)
class Options:
    """`EntityPolicy` describes them. A checkpoint holds them as `settled` gave them, so they outlast its spec."""

    width: int
    layers: int
    heads: int | None
    embedding_dim: int
    memory: int
    neighbours: int
    position: tuple[str, ...] | None
    unplaced: tuple[str, ...]
    axes: int | None
    cell: float | None
    center: str | Literal[False] | None
    hide: str | None

    def settled(self, spec: Spec) -> "Options":
        """These options as plain data, with what follows from `spec` filled in. Raises `SpecError` for a bad one."""
        check_spec_argument(spec)
        limits = {"width": MAX_WIDTH, "layers": MAX_LAYERS, "embedding_dim": MAX_WIDTH}
        sizes = evolve(self, memory=self.memory or 0, neighbours=self.neighbours or 0)
        optional = {"heads": MAX_WIDTH, "memory": MAX_WIDTH, "neighbours": MAX_WIDTH, "axes": MAX_WIDTH}
        limits |= {name: most for name, most in optional.items() if getattr(self, name) not in (None, 0)}
        counts = {name: check_count(getattr(self, name), name, most) for name, most in limits.items()}
        if self.cell is not None and not (isinstance(self.cell, Real) and 0 < self.cell < math.inf):
            raise SpecError(f"cell = {show(self.cell)}: expected a positive length, in the units of the positions")
        unplaced = [self.unplaced] if isinstance(self.unplaced, str) else self.unplaced
        for name in (unplaced := tuple(check_sequence(unplaced, "unplaced", "names of entities"))):
            if name not in spec.layout.rows:
                raise SpecError(f"unplaced names the unknown entity {show(name)} ({suggest(name, spec.entities)})")
        cell, position = self.cell and float(self.cell), check_position(self.position)
        options = evolve(sizes, **counts, cell=cell, position=position, unplaced=unplaced)  # type: ignore[arg-type]
        placed = options.placed(spec)
        options.hiding_columns(spec)
        return evolve(options, axes=max(map(len, placed.values()), default=0), center=self._center(spec, [*placed]))

    def renamed(self, renaming: Renaming) -> "Options":
        """With the names of a later spec. An option whose feature or entity is dropped goes with it.

        Raises `SpecError` if an entity would no longer be hidden or placed by the features that it was.
        """
        placed, hiding = self.placed(renaming.old), self.hiding_columns(renaming.old)
        options = evolve(
            self,
            position=self.position and tuple(_new_name(renaming, placed, name) or name for name in self.position),
            unplaced=tuple(renaming.entities[name] for name in self.unplaced if name in renaming.entities),
            center=self.center and renaming.entities.get(self.center, False),
            hide=self.hide and _new_name(renaming, hiding, self.hide),
        )
        now = options.placed(renaming.new)
        for entity, coordinates in placed.items():
            names = [renaming.features.get(entity, {}).get(each.slot.name) for each in coordinates]
            found = [each.slot.name for each in now.get(renaming.entities.get(entity, ""), ())]
            if None not in names and found[: len(names)] != names:
                raise SpecError(
                    f"{show(names)} would no longer be the position of {show(renaming.entities[entity])} "
                    "(give positions the same names in every entity, and declare those with the spec's position=)"
                )
        return options

    def placed(self, spec: Spec) -> dict[str, tuple[Coordinate, ...]]:
        """The coordinates of each entity that has a position."""
        found = spec.placement(self.position).entities if self.axes != 0 else {}
        return {name: each[: self.axes] for name, each in found.items() if name not in self.unplaced}

    def _center(self, spec: Spec, placed: list[str]) -> str | Literal[False]:
        if self.center is None:
            return next((name for name in placed if name == GLOBAL or spec.layout.rows[name].max_count == 1), False)
        if self.center is not False and self.center not in placed:
            remedy = suggest(self.center, placed) if placed else "name its features with position="
            raise SpecError(f"center = {show(self.center)}: expected an entity that has a position ({remedy})")
        return self.center

    def hiding_columns(self, spec: Spec) -> dict[str, int]:
        """The column of the flag `hide` in each entity that has it."""
        slots = {name: spec.layout.rows[name].by_name.get(self.hide or "") for name in spec.entities}
        found = {name: slot for name, slot in slots.items() if slot}
        if self.hide is not None and not (found and all(isinstance(slot.feature, Flag) for slot in found.values())):
            raise SpecError(
                f"hide = {show(self.hide)}: expected a name that is a Flag in each entity that has it (declare one)"
            )
        return {name: slot.start for name, slot in found.items()}


def _new_name(renaming: Renaming, entities: Iterable[str], feature: str) -> str | None:
    """What an option must now call a feature that it names in all these entities. None if it is dropped."""
    names = {name for entity in entities if (name := renaming.features.get(entity, {}).get(feature))}
    if len(names) > 1:
        raise SpecError(
            f"the policy's options name {show(feature)}, which has become {show(sorted(names))} "
            "(give it the same name in every entity)"
        )
    return next(iter(names), None)
