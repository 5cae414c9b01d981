"""A spec with every kind of feature and action, and one raw observation of it."""

import numpy as np

import entityspec as es

ARMED = ["unit", "tower"]
SPEC = es.Spec(
    {
        "unit": es.Entity(
            "x",
            es.Scalar("cooldown", 2, 9, optional=True),
            es.Scalar("armor", 0, 9, default=1),
            es.Tags("status", ["stunned", "burning"]),
            es.Ref("holding", "item", optional=True),
            max_count=4,
        ),
        "tower": es.Entity("x", max_count=2),
        "item": es.Entity("x", max_count=3),
    },
    globals=[es.Grid("terrain", (2, 3), categories=["grass", "wall"]), es.Grid("pixels", (2, 2, 3), dtype=np.uint8)],
    actions={
        "target": es.Select(actors=ARMED, targets=["unit"], masked=True, when={"order": "attack"}),
        "order": es.Choice(["move", "attack"], actors=ARMED, masked=True, can_idle=True),
        "buy": es.Select(targets=["item"]),
        "thrust": es.Continuous(2, [-1, 0], [1, 5], actors="unit", clip=True, when={"order": "move"}),
    },
)


def raw(**changes):
    units = [(0.5, None, 3, {"burning"}, "axe"), (1.5, 4, 0, set(), None)]
    return {
        "unit": es.Rows(units, ids=[7, 8]),
        "tower": [(9,)],
        "item": es.Rows([(1,), (2,)], ids=["key", "axe"]),
        "global": [[["grass", "wall", "wall"], ["wall", "grass", "grass"]], np.full((2, 2, 3), 200, np.uint8)],
        "order_mask": [[True, True], [False, False], [False, True]],
        "target_mask": [[False, True], [False, False], [True, True]],
    } | changes
