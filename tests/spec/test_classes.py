from __future__ import annotations

import dataclasses
import enum
import sys
from typing import Annotated, Literal, NamedTuple

import attrs
import pytest

import entityspec as es


class Team(enum.Enum):
    RED = 1
    BLUE = 2


class Fields:
    x: float
    hp: int
    busy: bool
    team: Team | None
    kind: Literal["worker", "archer"]
    velocity: Annotated[tuple[float, float], "metres a second", es.Vector(shape=2, low=-1, high=1)]
    color: Annotated[int, es.Categorical("any name", 4)]


def namespace():
    return {"__annotations__": dict(Fields.__annotations__), "__module__": __name__}


@pytest.mark.parametrize(
    "cls",
    [
        attrs.define(type("Unit", (), namespace())),
        dataclasses.dataclass(type("Unit", (), namespace())),
        NamedTuple("Unit", list(Fields.__annotations__.items())),
    ],
)
def test_each_kind_of_class(cls):
    entity = es.Entity.from_class(cls, max_count=3)
    assert entity == es.Entity(
        "x",
        es.Scalar("hp", integer=True),
        es.Flag("busy"),
        es.Categorical("team", [Team.RED, Team.BLUE, None]),
        es.Categorical("kind", ["worker", "archer"]),
        es.Vector("velocity", 2, -1, 1),
        es.Categorical("color", 4),
        max_count=3,
    )
    encoded = es.Spec({"unit": entity}).compile().encode({"unit": [cls(0.5, 7, True, None, "archer", (1, 0), 3)]})
    assert encoded["unit"].tolist() == [[0.5, 7, 1, 0, 0, 1, 0, 1, 1, 0, 0, 0, 0, 1]]


def test_other_fields_must_be_excluded():
    @dataclasses.dataclass
    class Unit:
        name: str
        x: float
        leader: Unit

    with pytest.raises(es.SpecError, match=r"Unit.name: .* exclude=\['name'\]"):
        es.Entity.from_class(Unit)
    with pytest.raises(es.SpecError, match="did you mean 'name'"):
        es.Entity.from_class(Unit, exclude=["nam"])
    assert es.Entity.from_class(Unit, exclude=["name", "leader"]) == es.Entity("x")


def test_a_plain_class_is_refused():
    with pytest.raises(es.SpecError, match="a dataclass"):
        es.Entity.from_class(Fields)


def test_an_excluded_field_may_have_a_type_that_is_not_imported():
    # Without the future import, Python 3.14 evaluates annotations when they are read, and older ones at once.
    annotation = "Sprite" if sys.version_info >= (3, 14) else "'Sprite'"
    namespace = {"dataclasses": dataclasses, "__name__": __name__}
    source = f"@dataclasses.dataclass\nclass Unit:\n    x: float\n    sprite: {annotation}"
    exec(compile(source, "unit.py", "exec", dont_inherit=True), namespace)
    assert es.Entity.from_class(namespace["Unit"], exclude=["sprite"]) == es.Entity("x")
    with pytest.raises(es.SpecError, match=r"Unit\.sprite: name 'Sprite' is not defined"):
        es.Entity.from_class(namespace["Unit"])
