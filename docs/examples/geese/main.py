"""A submission for Kaggle's Hungry Geese, which plays the exported policy in the folder `bot` beside this file."""

from pathlib import Path

import entityspec as es
from entityspec.runtime import Agent

ROWS, COLUMNS = 7, 11
DIRECTIONS = ["NORTH", "EAST", "SOUTH", "WEST"]
TURNS = {"left": -1, "straight": 0, "right": 1}

PLACE = es.Scalar("x", -5, 5, integer=True), es.Scalar("y", -5, 5, integer=True)
LENGTH = es.Scalar("length", 0, ROWS * COLUMNS, integer=True, scale="log")
SPEC = es.Spec(
    {
        "me": es.Entity(*PLACE, LENGTH, max_count=1),
        "rival": es.Entity(*PLACE, LENGTH, max_count=3),
        # Its length is the number of parts from here to the tail, so the steps until the cell is free.
        "body": es.Entity(*PLACE, LENGTH, es.Flag("mine"), max_count=ROWS * COLUMNS),
        "food": es.Entity(*PLACE, max_count=2),
    },
    globals=[es.Scalar("step", 0, 200), es.Scalar("until_hunger", 1, 40)],
    actions={"turn": es.Choice(list(TURNS))},
)


def offset(head, heading, cell):
    """How far a cell is to the right of a goose and ahead of it. The board wraps around."""
    x = (cell - head + COLUMNS // 2) % COLUMNS - COLUMNS // 2
    y = (head // COLUMNS - cell // COLUMNS + ROWS // 2) % ROWS - ROWS // 2
    return [(x, y), (-y, x), (-x, -y), (y, -x)][heading]


CELLS = range(ROWS * COLUMNS)
OFFSETS = [[[offset(head, heading, cell) for cell in CELLS] for heading in range(4)] for head in CELLS]


def view(geese, food, index, heading, step):
    """The raw observation of the goose `index`. Training and playing both use it."""
    raw = {"me": [], "rival": [], "body": [], "global": (step, 40 - step % 40)}
    if geese[index]:
        offsets = OFFSETS[geese[index][0]][heading]
        raw["food"] = [offsets[cell] for cell in food]
        for number, goose in enumerate(geese):
            mine, length = number == index, len(goose)
            raw["me" if mine else "rival"] += [(*offsets[cell], length) for cell in goose[:1]]
            raw["body"] += [(*offsets[goose[part]], length - part, mine) for part in range(1, length)]
    return raw


bot, heading = None, 0


def act(observation, configuration):
    """Kaggle's runner runs this file anew for each goose of each game, and calls its last function."""
    global bot, heading
    bot = bot or Agent(Path(configuration["__raw_path__"]).with_name("bot"), deterministic=True, spec=SPEC)
    raw = view(observation.geese, observation.food, observation.index, heading, observation.step)
    heading = (heading + TURNS[bot.decide(raw).choice("turn").label]) % 4
    return DIRECTIONS[heading]
