"""A spec with every kind of feature and action."""

import enum

import entityspec as es


class Side(enum.IntEnum):
    RED = 3
    BLUE = 7


SPEC = es.Spec(
    {
        "base": es.Entity(es.Scalar("hp", 0, 100, integer=True, normalize=True), es.Flag("lit"), max_count=2),
        "unit": es.Entity(
            es.Vector("pos", 2, [0, -5], [7.5, 5], normalize=True, clip=True),
            es.Angle("heading", period=360),
            es.Scalar("gold", 0, 1e9, scale="log", normalize=True, optional=True),
            es.Categorical("side", Side, default=Side.RED),
            es.Categorical("item", 1000, encoding="index"),
            es.Tags("status", ["wet", "cold"]),
            es.Ref("home", "base", optional=True),
            es.Ref("target", ["base", "unit"]),
            max_count=4,
        ),
    },
    globals=["tick", es.Grid("terrain", (2, 3), categories=["grass", "rock"]), es.Grid("light", (2, 2), dtype="uint8")],
    actions={
        "order": es.Choice(["go", "hit"], actors=["base", "unit"], masked=True, can_idle=True),
        "aim": es.Select(actors="unit", targets=["base", "unit"], optional=True, masked=True, when={"order": "hit"}),
        "pick": es.Select(targets="unit", optional=True),
        "thrust": es.Continuous(2, -1, [1, 2], actors="unit", when={"pick": "unit"}),
    },
)
