from __future__ import annotations

import dataclasses
import enum
import math
import sys
from typing import Annotated, Literal, NamedTuple, NotRequired, Required, TypedDict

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


@dataclasses.dataclass(frozen=True)
class Vec2:
    x: float = 0.0
    y: float = 0.0


@attrs.define
class Body:
    pos: Vec2
    team: Team | None
    name: str = ""


@dataclasses.dataclass
class Soldier:
    body: Body
    goal: Vec2 | None = None
    home: Vec2 = Vec2(3, 4)
    facing: Annotated[Vec2, es.Vector(shape=2)] = Vec2(1, 0)


def rows_of(entity, rows):
    return es.Spec({"unit": entity}).compile().encode({"unit": rows})["unit"].tolist()


def test_nested_classes_give_a_feature_for_each_field():
    entity = es.Entity.from_class(Soldier, exclude=["body.name", "body.pos.y"])
    assert entity == es.Entity(
        es.Scalar("body.pos.x", default=0.0),
        es.Categorical("body.team", [*Team, None]),
        *(es.Scalar(name, optional=True, default=None) for name in ("goal.x", "goal.y")),
        es.Scalar("home.x", default=3),
        es.Scalar("home.y", default=4),
        es.Vector("facing", 2, default=(1, 0)),
    )
    rows = [Soldier(Body(Vec2(1, 2), Team.BLUE)), {"body": {"pos": {"x": 1}, "team": 2}}]
    assert rows_of(entity, rows) == [[1, 0, 1, 0, 0, 0, 0, 0, 3, 4, 1, 0]] * 2
    assert rows_of(entity, [Soldier(Body(Vec2(), None), Vec2(5, 6))]) == [[0, 0, 0, 1, 5, 1, 6, 1, 3, 4, 1, 0]]


@dataclasses.dataclass
class Follower:
    leader: Follower | None


@dataclasses.dataclass
class Painted:
    body: Annotated[Body, es.Vector(shape=2)]


@pytest.mark.parametrize(
    ("cls", "exclude", "message"),
    [
        (Soldier, [], r"Soldier.body.name: .* exclude=\['body.name'\]"),
        (Soldier, ["body.name", "body.pos.z"], "exclude names 'body.pos.z'"),
        (Follower, [], r"does not contain itself .* exclude=\['leader'\]"),
        (Painted, [], "a Body is no array"),
    ],
)
def test_what_cannot_be_flattened_is_refused_with_advice_that_works(cls, exclude, message):
    with pytest.raises(es.SpecError, match=message):
        es.Entity.from_class(cls, exclude=exclude)


@pytest.mark.parametrize("declare", [dataclasses.field, attrs.field])
def test_defaults_are_kept_without_running_the_games_code(declare):
    factory = "default_factory" if declare is dataclasses.field else "factory"

    @(dataclasses.dataclass if declare is dataclasses.field else attrs.define)
    class Unit:
        hp: int = 10
        team: Team = Team.BLUE
        own: Annotated[float, es.Scalar(default=1)] = 2
        unset: float = math.nan
        cell: tuple[int, int] = (1, 2)
        teams: set[Team] = declare(**{factory: set})
        pos: Vec2 = declare(**{factory: Vec2})
        spawn: Vec2 = declare(**{factory: lambda: pytest.fail("it ran")})

    assert es.Entity.from_class(Unit) == es.Entity(
        es.Scalar("hp", integer=True, default=10),
        es.Categorical("team", Team, default=Team.BLUE),
        es.Scalar("own", default=1),
        "unset",
        es.Vector("cell", 2, integer=True, default=(1, 2)),
        es.Tags("teams", Team, default=()),
        *(es.Scalar(name, default=0) for name in ("pos.x", "pos.y")),
        "spawn.x",
        "spawn.y",
    )


class Spot(TypedDict):
    x: float
    cooldown: NotRequired[float]


class Sighting(Spot, total=False):
    hp: Required[int]
    near: Spot


def test_a_typed_dict():
    entity = es.Entity.from_class(Sighting)
    absent = {"optional": True, "default": None}
    assert entity == es.Entity(
        "x",
        es.Scalar("cooldown", **absent),
        es.Scalar("hp", integer=True),
        es.Scalar("near.x", **absent),
        es.Scalar("near.cooldown", **absent),
    )
    assert rows_of(entity, [{"x": 1, "hp": 2, "near": {"x": 3}}]) == [[1, 0, 0, 2, 3, 1, 0, 0]]


def test_a_pydantic_model_keeps_its_bounds_and_defaults():
    pydantic = pytest.importorskip("pydantic")
    fields = {
        "hp": (int, pydantic.Field(5, ge=0, le=100)),
        "level": (pydantic.conint(gt=0, lt=10), ...),
        "speed": (Annotated[float, pydantic.Field(gt=0, le=math.inf)] | None, None),
        "heat": (float | None, pydantic.Field(ge=-1)),
        "color": (Annotated[int, es.Categorical(categories=2)], 1),
        "team": (Team, Team.RED),
        "pos": (pydantic.create_model("Point", x=(float, pydantic.Field(le=9))), ...),
    }
    model = pydantic.create_model("Unit", **fields)
    entity = es.Entity.from_class(model)
    assert entity == es.Entity(
        es.Scalar("hp", 0, 100, integer=True, default=5),
        es.Scalar("level", 1, 9, integer=True),
        es.Scalar("speed", 0, optional=True, default=None),
        es.Scalar("heat", -1, optional=True),
        es.Categorical("color", 2, default=1),
        es.Categorical("team", Team, default=Team.RED),
        es.Scalar("pos.x", high=9),
    )
    unit = model(level=2, heat=None, team=Team.BLUE, pos={"x": 3})
    forms = [unit, unit.model_dump(mode="json"), unit.model_dump(exclude_defaults=True)]
    assert rows_of(entity, forms) == [[5, 2, 0, 0, 0, 0, 0, 1, 0, 1, 3]] * 3
