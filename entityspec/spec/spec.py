"""The declaration that everything else follows from."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import field, frozen
from numpy.typing import DTypeLike

from entityspec.errors import SpecError, show, suggest
from entityspec.spec import serialization
from entityspec.spec.actions import ACTION_KINDS
from entityspec.spec.actions.base import Action
from entityspec.spec.arrays import DType
from entityspec.spec.categories import Label
from entityspec.spec.checks import check_dtype, check_entities, check_name, check_sequence
from entityspec.spec.declaration import declare_again
from entityspec.spec.describe import describe, describe_as_html
from entityspec.spec.entity import Entity
from entityspec.spec.features.base import Feature
from entityspec.spec.layout import Layout, lay_out
from entityspec.spec.positions import Placement, check_position, place
from entityspec.spec.renaming import check_renamed, refuse_dead_ends

if TYPE_CHECKING:
    from entityspec.encoding import Encoder

MAX_JSON_LENGTH = 64 * 2**20


def _in_order(mapping: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(mapping.items())


@frozen(init=False, repr=False)
class Spec:
    """What a world is made of: entities by name, global features, actions, and the dtype of the arrays.

    The dtype is float16, float32 or float64, or an integer type in which every feature is exact.
    `position` names the features that say where a row is, if they are not the usual ones; `()` is none.
    `renamed` takes old paths to new names, such as `{"mob": "unit", "mob.health": "hp", "mob.kind=HASTE": "SPEED"}`,
    so that datasets and checkpoints of earlier specs follow.
    `rewarded` names the acting entities whose rows each earn a reward of their own, as `transition` describes.
    Specs are frozen and hashable. Names and order count in equality. `print(spec)` shows the layout.

    >>> print(Spec({"food": Entity("x", Categorical("color", 3), max_count=8)}))
    food: (rows <= 8, 4) float32
        0  x      number
      1:4  color  one-hot of 0..2
    """

    entities: Mapping[str, Entity] = field(eq=_in_order)
    globals: tuple[Feature, ...]
    actions: Mapping[str, Action] = field(eq=_in_order)
    dtype: DType
    position: tuple[str, ...] | None
    renamed: Mapping[str, str] = field(eq=_in_order)
    rewarded: tuple[str, ...]
    layout: Layout = field(eq=False)
    _encoder: Encoder | None = field(eq=False, default=None)

    def __init__(
        self,
        entities: Mapping[str, Entity],
        *,
        globals: Iterable[Feature | str] | Entity = (),
        actions: Mapping[str, Action] | None = None,
        dtype: DTypeLike = np.float32,
        position: str | Sequence[str] | None = None,
        renamed: Mapping[str, Label] | None = None,
        rewarded: str | Sequence[str] | None = None,
    ) -> None:
        entities = _named(entities, "entities", (Entity,), "an Entity")
        actions = _named({} if actions is None else actions, "actions", ACTION_KINDS, "a Choice, Select or Continuous")
        entities = {name: Entity(*entity.features, max_count=entity.max_count) for name, entity in entities.items()}
        actions = {name: declare_again(action, ACTION_KINDS) for name, action in actions.items()}
        if not isinstance(globals, Entity):
            globals = Entity(*check_sequence(globals, "globals", "a list of features"))
        if not entities and not globals.features:
            raise SpecError("the spec observes nothing (declare an entity or a global feature)")
        dtype = check_dtype(dtype, "dtype", "fiu")
        layout = lay_out(entities, globals, actions, dtype)
        if names := check_position(position):
            place(layout, names)  # which raises if no entity has it
        parts = MappingProxyType(entities), globals.features, MappingProxyType(actions)
        options = names, MappingProxyType(check_renamed(renamed)), _check_rewarded(rewarded, layout)
        self.__attrs_init__(*parts, dtype, *options, layout)
        refuse_dead_ends(self)

    def replace(self, **changes: object) -> Spec:
        """A spec with these arguments of the constructor changed, and the others kept."""
        arguments: dict[str, Any] = self.__getstate__() | changes
        return Spec(**arguments)

    def placement(self, position: str | Sequence[str] | None = None) -> Placement:
        """Each entity's position, and the grids under them: as declared, or else as assumed from names and bounds.

        `position` overrides the spec's own.

        >>> walls = Grid("walls", (4, 8), dtype=bool)
        >>> spec = Spec({"unit": Entity(Scalar("x", 0, 7), Scalar("y", 0, 3))}, globals=[walls])
        >>> print(*spec.placement().describe(), sep="\\n")
        position of unit: x, y
        grid walls: indexed [y, x], under x -0.5..7.5 and y -0.5..3.5 (assumed; declare its axes=)
        """
        return place(self.layout, self.position if position is None else check_position(position))

    def compile(self) -> Encoder:
        """The encoder of this spec. It holds no state, so equal specs share one."""
        if (encoder := self._encoder) is None:
            from entityspec.encoding.encoder import compile_spec  # the one import that points down the layers

            object.__setattr__(self, "_encoder", encoder := compile_spec(self))
        return encoder

    def to_dict(self) -> dict[str, Any]:
        """The spec as the plain data that `to_json` writes."""
        return serialization.write(**self.__getstate__())

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Spec:
        """Read what `to_dict` gave. Raises `SpecError` with the path to whatever is wrong."""
        return cls(**serialization.read(data))

    def to_json(self, *, indent: int | None = None) -> str:
        """The spec as JSON, which every later release reads."""
        text = json.dumps(self.to_dict(), indent=indent)
        _check_json_length(text)
        return text

    @classmethod
    def from_json(cls, text: str | bytes) -> Spec:
        """Read what `to_json` wrote. This never imports or runs anything."""
        return cls.from_dict(parse_json(text, "a spec"))

    def __getstate__(self) -> dict[str, Any]:
        """The arguments that declare this again."""
        parts = {"entities": dict(self.entities), "globals": self.globals, "actions": dict(self.actions)}
        return parts | {"dtype": self.dtype.name} | self._options()

    def _options(self) -> dict[str, Any]:
        """Those of the optional arguments that are set."""
        options = {"position": self.position, "renamed": dict(self.renamed) or None, "rewarded": self.rewarded or None}
        return {name: value for name, value in options.items() if value is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Spec.__init__(self, **state)

    def __str__(self) -> str:
        placement = self.placement()
        lines = [describe(self.layout), *(placement.describe() if self.position or placement.grids else ())]
        return "\n".join([*lines, *(f"reward for each {name}" for name in self.rewarded)])

    def __repr__(self) -> str:
        globals = f", globals={list(self.globals)!r}" if self.globals else ""
        actions = f", actions={dict(self.actions)!r}" if self.actions else ""
        options = "".join(f", {name}={value!r}" for name, value in self._options().items())
        return f"Spec({dict(self.entities)!r}{globals}{actions}, dtype={self.dtype.name!r}{options})"

    def _repr_html_(self) -> str:
        return describe_as_html(self.layout)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would otherwise print every field of a failing example, the whole layout included."""
        printer.text(repr(self))


def check_spec_argument(spec: object) -> None:
    if not isinstance(spec, Spec):
        raise SpecError(f'spec = {show(spec)}: expected a Spec (an env has it as get_wrapper_attr("entity_spec"))')


def _check_rewarded(given: object, layout: Layout) -> tuple[str, ...]:
    """The names in the order of the entities."""
    is_empty = given is None or (isinstance(given, list | tuple) and not given)
    names = () if is_empty else check_entities(given, "rewarded")
    actors = [name for name in layout.rows if any(name in action.actors for action in layout.actions.values())]
    for name in names:
        if name not in actors:
            remedy = "make it the actors= of an action" if name in layout.rows else suggest(name, actors)
            raise SpecError(f"rewarded has {show(name)}: expected an entity that acts ({remedy})")
    return tuple(name for name in actors if name in names)


def _named(parts: Any, what: str, kinds: tuple[type, ...], expected: str) -> Mapping[str, Any]:
    if not isinstance(parts, Mapping):
        raise SpecError(f"{what} = {show(parts)}: expected a dict that gives each name {expected}")
    for name, part in parts.items():
        if not isinstance(part, kinds):
            remedy = " (for a class, use Entity.from_class)" if Entity in kinds and isinstance(part, type) else ""
            raise SpecError(f"{what}[{show(name)}] = {show(part)}: expected {expected}{remedy}")
    return {check_name(name, f"a key of {what}"): part for name, part in parts.items()}


def parse_json(text: str | bytes, what: str) -> Any:
    """The plain data in the JSON of `what`, such as "a spec". Raises `SpecError`."""
    _check_json_length(text, what)
    try:
        text = text.removeprefix("\ufeff") if isinstance(text, str) else text
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise SpecError(f"not {what}'s JSON: {error} (give the text that to_json returned)") from None


def _check_json_length(text: str | bytes, what: str = "a spec") -> None:
    if not isinstance(text, str | bytes | bytearray):
        raise SpecError(f"from_json({show(text)}): expected the JSON itself (for a file, path.read_bytes())")
    if len(text) > MAX_JSON_LENGTH:
        raise SpecError(f"{what}'s JSON of {len(text):,} characters: the limit is {MAX_JSON_LENGTH:,}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise ValueError(f"the key {show(key)} appears twice in one object")
        data[key] = value
    return data
