"""Courier: carry parcels to their houses across a town map. It shows a `Grid`, `Ref`s, `Tags` and a `when`."""

from collections import deque
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import entityspec as es

Cell = tuple[int, int]

MOVES = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
ORDERS = [*MOVES, "load"]
TERRAIN = {"road": ".", "cobbles": "~", "wall": "#"}
ROAD, COBBLES, WALL = range(3)
HOUSES = "ABC"


@dataclass
class Parcel:
    x: int
    y: int
    tags: set[str]
    address: str


class Courier(es.EntityEnv):
    """A courier carries one parcel at a time, and delivers it by reaching its house. The origin is the top left.

    Observation: the entities `courier` (x, y and `carrying`, a parcel or None), `parcel` (x, y, `tags` among
    express, fragile and broken, and `address`, a house) and `house` (x, y); the global `terrain`, a map of road,
    cobbles and walls that is indexed [y, x]. Positions are normalised to 0..1.
    Actions: `order`, one global choice of up, down, left, right and load; and, when that is load, `take`, a
    `Select` among the parcels on the courier's cell. The masks rule out walls, the edge, and a second parcel.
    Reward: 1 for a delivery, doubled if the parcel is express and halved if it is broken. A fragile parcel breaks
    when it is carried onto cobbles.
    Ending: terminated by the last delivery; truncated after `max_steps`.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        size: int = 7,
        num_parcels: int = 4,
        max_steps: int = 80,
        on_illegal: Literal["ignore", "raise"] = "ignore",
        render_mode: str | None = None,
    ) -> None:
        if size < 3 or num_parcels < 1 or max_steps < 1:
            raise es.SpecError(f"{size = }, {num_parcels = }, {max_steps = }: expected at least 3, 1 and 1")
        position = [es.Scalar(axis, 0, size - 1, integer=True, normalize=True) for axis in "xy"]
        tags = es.Tags("tags", ["express", "fragile", "broken"])
        spec = es.Spec(
            {
                "courier": es.Entity(*position, es.Ref("carrying", "parcel", optional=True), max_count=1),
                "parcel": es.Entity(*position, tags, es.Ref("address", "house"), max_count=num_parcels),
                "house": es.Entity(*position, max_count=len(HOUSES)),
            },
            globals=[es.Grid("terrain", (size, size), categories=list(TERRAIN))],
            actions={
                "order": es.Choice(ORDERS, masked=True),
                "take": es.Select(targets="parcel", masked=True, when={"order": "load"}),
            },
        )
        super().__init__(spec, on_illegal=on_illegal, render_mode=render_mode)
        self.size, self.num_parcels, self.max_steps = size, num_parcels, max_steps

    def begin(self, options: dict[str, Any]) -> es.TimeStep:
        rng = self.np_random
        self.terrain = np.where(rng.random((self.size, self.size)) < 0.2, COBBLES, ROAD)
        blocks = self.terrain[1::2, 1::2]  # walls that stand only here never cut a street off
        blocks[rng.random(blocks.shape) < 0.7] = WALL
        streets = [(x, y) for y, x in rng.permutation(np.argwhere(self.terrain != WALL)).tolist()]
        self.houses, others = dict(zip(HOUSES, streets, strict=False)), streets[len(HOUSES) :]
        self.courier: Cell = others[0]
        self.carrying: int | None = None
        self.steps, self.parcels = 0, dict[int, Parcel]()
        for id in range(self.num_parcels):
            tags = {tag for tag in ("express", "fragile") if rng.random() < 0.4}
            self.parcels[id] = Parcel(*others[rng.integers(len(others))], tags, HOUSES[rng.integers(len(HOUSES))])
        return es.restart(self.observe())

    def act(self, actions: dict[str, Any]) -> es.TimeStep:
        self.steps += 1
        reward = 0.0
        if (target := actions["take"].target) is not None:  # only ever with the order "load"
            self.carrying = target[1]
        elif actions["order"].label in MOVES:
            self.courier = neighbours(self.courier)[actions["order"].index]
            reward = self.carry_along()
        if not self.parcels:
            return es.termination(reward, self.observe())
        return (es.truncation if self.steps >= self.max_steps else es.transition)(reward, self.observe())

    def carry_along(self) -> float:
        """Move the courier's parcel, if any, to its new cell, and return the pay for delivering it there."""
        if self.carrying is None:
            return 0
        parcel = self.parcels[self.carrying]
        parcel.x, parcel.y = self.courier
        if "fragile" in parcel.tags and self.terrain[parcel.y, parcel.x] == COBBLES:
            parcel.tags.add("broken")
        if self.courier != self.houses[parcel.address]:
            return 0
        del self.parcels[self.carrying]
        self.carrying = None
        return (2 if "express" in parcel.tags else 1) * (0.5 if "broken" in parcel.tags else 1)

    def observe(self) -> dict[str, Any]:
        in_reach = [self.carrying is None and (each.x, each.y) == self.courier for each in self.parcels.values()]
        return {
            "courier": [(*self.courier, self.carrying)],
            "parcel": es.Rows(list(self.parcels.values()), ids=list(self.parcels)),
            "house": es.Rows(list(self.houses.values()), ids=list(self.houses)),
            "global": [es.Codes(self.terrain)],
            "order_mask": [*(is_street(self.terrain, cell) for cell in neighbours(self.courier)), any(in_reach)],
            "take_mask": in_reach,
        }

    def render(self) -> Any:
        """The courier is @, a house a capital letter, and a parcel the small letter of its house."""
        marks = {(parcel.x, parcel.y): parcel.address.lower() for parcel in self.parcels.values()}
        marks |= {cell: name for name, cell in self.houses.items()} | {self.courier: "@"}
        ground = np.array([*TERRAIN.values()])[self.terrain]
        lines = (" ".join(marks.get((x, y), ground[y, x]) for x in range(self.size)) for y in range(self.size))
        return "\n".join(lines) if self.render_mode == "ansi" else None

    def scripted_policy(self, observation: dict[str, NDArray[Any]]) -> dict[str, Any]:
        """Fetch the nearest parcel, and take the shortest way to its house, cobbles or not."""
        if observation["take_mask"].any():
            return {"order": ORDERS.index("load"), "take": int(observation["take_mask"].argmax())}
        (courier,), parcels, houses = (
            [(round(x), round(y)) for x, y in (observation[name][:, :2] * (self.size - 1)).tolist()]
            for name in ("courier", "parcel", "house")
        )
        (carried,) = observation["courier_carrying"]  # a row of `parcel`, or -1
        goals = parcels if carried < 0 else [houses[observation["parcel_address"][carried]]]
        terrain, distances, frontier = observation["global_terrain"].argmax(-1), dict.fromkeys(goals, 0), deque(goals)
        while frontier:
            for other in neighbours(cell := frontier.popleft()):
                if other not in distances and is_street(terrain, other):
                    distances[other] = distances[cell] + 1
                    frontier.append(other)
        return {"order": int(np.argmin([distances.get(cell, np.inf) for cell in neighbours(courier)])), "take": 0}


def neighbours(cell: Cell) -> list[Cell]:
    return [(cell[0] + dx, cell[1] + dy) for dx, dy in MOVES.values()]


def is_street(terrain: NDArray[Any], cell: Cell) -> bool:
    return min(cell) >= 0 and max(cell) < len(terrain) and terrain[cell[1], cell[0]] != WALL
