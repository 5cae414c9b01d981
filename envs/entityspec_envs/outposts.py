"""Outposts: a small real-time strategy game for two, with fog of war."""

from typing import Any, Literal

import attrs
import numpy as np
from numpy.typing import NDArray

import entityspec as es

Cell = tuple[int, int]

SIZE, SIGHT, SOLDIER_COST, MAX_WORKERS, MAX_SOLDIERS = 6, 2, 2, 2, 3
HOME = (0, 0)
HEALTH = {"worker": 2, "soldier": 3, "outpost": 5}
REACH = {"worker": 1, "soldier": 2}
MOVES = {"wait": (0, 0), "up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
ORDERS = [*MOVES, "attack"]
CRYSTAL_SITES = [(2, 0), (1, 1), (0, 2)]
ROCK_SITES = [(1, 2), (2, 1), (1, 3), (2, 2), (3, 1)]  # off the edges, so no rock blocks the way
FOR_DELIVERY, FOR_ADVANCE, FOR_HIT = 0.05, 0.02, {"worker": 0.03, "soldier": 0.03, "outpost": 0.1}
PIXELS = 24  # along one side of a cell

POSITION = [es.Scalar(axis, 0, SIZE - 1, integer=True, normalize=True) for axis in "xy"]
PIECE = [*POSITION, es.Scalar("health", 0, HEALTH["outpost"], integer=True, normalize=True)]
UNITS = ["worker", "soldier"]


def turned(cell: Cell) -> Cell:
    """The same cell as the other side sees it."""
    return SIZE - 1 - cell[0], SIZE - 1 - cell[1]


def distance(one: Cell, other: Cell) -> int:
    return abs(one[0] - other[0]) + abs(one[1] - other[1])


CELLS = [(x, y) for x in range(SIZE) for y in range(SIZE)]
IN_SIGHT = {cell: {other for other in CELLS if distance(cell, other) <= SIGHT} for cell in CELLS}


@attrs.define(eq=False)
class Piece:
    kind: str
    health: int
    cell: Cell = HOME  # as its own side sees the board
    holding: int | None = None  # the id of a crystal


@attrs.define
class Side:
    crystals: list[Cell]  # where each lies when no worker holds it; its place in this list is its id
    outpost: Piece = attrs.Factory(lambda: Piece("outpost", HEALTH["outpost"]))
    units: list[Piece] = attrs.Factory(list)  # workers first
    stock: int = 0
    known: list[Piece] = attrs.Factory(list)  # by id

    def ids(self, pieces: list[Piece]) -> list[int]:
        """A side numbers pieces as it first sees them. One count for the game would betray hidden recruits."""
        self.known += [piece for piece in pieces if piece not in self.known]
        return [self.known.index(piece) for piece in pieces]

    def recruit(self, kind: str) -> None:
        self.units.append(Piece(kind, HEALTH[kind]))


class Outposts(es.MultiPlayerEnv):
    """Red and blue each have an outpost in a corner of a 6 x 6 board, two workers and a soldier.

    Observation: each player sees the board turned so that its own outpost is at (0, 0). The entities are its own
    `worker` (x, y, `health`, and `holding`, a crystal or none), `soldier` and `crystal`, and each `enemy` within
    2 steps of one of its pieces, with its `kind`. The globals are `step`, the outpost's `health`, the `stock` of
    crystals, and the `terrain`, grass or rock.
    Action: for each worker and soldier an `order`: wait, up, down, left, right or attack; and for an attack its
    `target`, an enemy within 1 step of a worker or 2 of a soldier, which loses 1 health. Both sides strike at once,
    and then move. Pieces may share a cell. A worker picks up a crystal by stepping on it, and delivers it at the
    outpost; the crystal then grows back. Two deliveries recruit a soldier, up to three.
    Reward: 1 for a win and -1 for a loss. On the way, 0.05 a delivery, 0.02 for each step of a soldier towards the
    other outpost (minus that for a step back), and 0.1 a hit on an outpost or 0.03 on a unit, which its owner loses.
    Ending: terminated when an outpost falls; truncated after `max_steps`. The last info has the `outcome`: 1 for a
    win, -1 for a loss and 0 for a draw.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, max_steps: int = 40, on_illegal: Literal["ignore", "raise"] = "ignore", render_mode: str | None = None
    ) -> None:
        spec = es.Spec(
            {
                "worker": es.Entity(*PIECE, es.Ref("holding", "crystal", optional=True), max_count=MAX_WORKERS),
                "soldier": es.Entity(*PIECE, max_count=MAX_SOLDIERS),
                "enemy": es.Entity(
                    *PIECE, es.Categorical("kind", list(HEALTH)), max_count=MAX_WORKERS + MAX_SOLDIERS + 1
                ),
                "crystal": es.Entity(*POSITION, max_count=MAX_WORKERS),
            },
            globals=[
                es.Scalar("step", 0, max_steps, integer=True, normalize=True, clip=True),
                es.Scalar("health", 0, HEALTH["outpost"], integer=True, normalize=True, clip=True),
                es.Scalar("stock", 0, SOLDIER_COST, integer=True, normalize=True, clip=True),
                es.Grid("terrain", (SIZE, SIZE), categories=["grass", "rock"]),
            ],
            actions={
                "order": es.Choice(ORDERS, actors=UNITS, masked=True),
                "target": es.Select(actors=UNITS, targets=["enemy"], masked=True, when={"order": "attack"}),
            },
        )
        super().__init__(spec, ["red", "blue"], on_illegal=on_illegal, render_mode=render_mode)
        self.max_steps = max_steps

    def begin(self, options: dict[str, Any]) -> es.TimeStep:
        rock, bare_site = self.np_random.integers([len(ROCK_SITES), len(CRYSTAL_SITES)]).tolist()
        rocks = {ROCK_SITES[rock], turned(ROCK_SITES[rock])}  # so both sides see the same terrain
        self.grass = set(CELLS) - rocks
        self.terrain = np.array([[(x, y) in rocks for x in range(SIZE)] for y in range(SIZE)], np.uint8)
        self.steps = 0
        self.sides = {
            player: Side(CRYSTAL_SITES[:bare_site] + CRYSTAL_SITES[bare_site + 1 :]) for player in self.players
        }
        for side in self.sides.values():
            for kind in ["worker"] * MAX_WORKERS + ["soldier"]:
                side.recruit(kind)
        return es.restart(self.views(), shape=2)

    def act(self, actions: dict[str, Any]) -> es.TimeStep:
        self.steps += 1
        rewards = dict.fromkeys(self.players, 0.0)
        for player, side in self.sides.items():
            for _, (_, enemy) in actions[player]["target"]:
                target = side.known[enemy]
                target.health -= 1
                rewards[player] += FOR_HIT[target.kind]
                rewards[self.rival(player)] -= FOR_HIT[target.kind]
        for player, side in self.sides.items():
            for (_, unit), order in actions[player]["order"]:
                if order in MOVES and side.known[unit].health > 0:
                    rewards[player] += self.walk(side, side.known[unit], *MOVES[order])
            side.units = [unit for unit in side.units if unit.health > 0]
            if side.stock >= SOLDIER_COST and sum(unit.kind == "soldier" for unit in side.units) < MAX_SOLDIERS:
                side.stock -= SOLDIER_COST
                side.recruit("soldier")
        fallen = [player for player, side in self.sides.items() if side.outpost.health <= 0]
        if not fallen and self.steps < self.max_steps:
            return es.transition(list(rewards.values()), self.views(), shape=2)
        outcomes = {player: (self.rival(player) in fallen) - (player in fallen) for player in self.players}
        ending = es.termination if fallen else es.truncation
        info = {player: {"outcome": outcome} for player, outcome in outcomes.items()}
        return ending([rewards[player] + outcomes[player] for player in self.players], self.views(), info=info, shape=2)

    def rival(self, player: str) -> str:
        return "blue" if player == "red" else "red"

    def walk(self, side: Side, unit: Piece, dx: int, dy: int) -> float:
        """Move a unit, and return what that earns."""
        unit.cell = unit.cell[0] + dx, unit.cell[1] + dy
        if unit.kind == "soldier":
            return FOR_ADVANCE * (dx + dy)
        if unit.holding is None and unit.cell in side.crystals:
            crystal = side.crystals.index(unit.cell)
            if all(other.holding != crystal for other in side.units):
                unit.holding = crystal
        elif unit.holding is not None and unit.cell == HOME:
            unit.holding = None
            side.stock += 1
            return FOR_DELIVERY
        return 0.0

    def views(self) -> dict[str, Any]:
        return {player: self.view(player) for player in self.players}

    def view(self, player: str) -> dict[str, Any]:
        """Fog of war is simply the rows that this leaves out. The masks are made from the rows that are left."""
        side, other = self.sides[player], self.sides[self.rival(player)]
        visible = IN_SIGHT[HOME].union(*[IN_SIGHT[unit.cell] for unit in side.units])
        seen = {piece: cell for piece in [other.outpost, *other.units] if (cell := turned(piece.cell)) in visible}
        workers, soldiers = ([unit for unit in side.units if unit.kind == kind] for kind in UNITS)
        carried = {worker.holding: worker.cell for worker in workers}
        in_reach = [[distance(unit.cell, cell) <= REACH[unit.kind] for cell in seen.values()] for unit in side.units]
        enemies = [(*cell, max(piece.health, 0), piece.kind) for piece, cell in seen.items()]
        return {
            "worker": es.Rows([(*each.cell, each.health, each.holding) for each in workers], side.ids(workers)),
            "soldier": es.Rows([(*each.cell, each.health) for each in soldiers], side.ids(soldiers)),
            "enemy": es.Rows(enemies, side.ids(list(seen))),
            "crystal": [carried.get(crystal, site) for crystal, site in enumerate(side.crystals)],
            "global": [self.steps, side.outpost.health, side.stock, es.Codes(self.terrain)],
            "order_mask": [
                [(unit.cell[0] + dx, unit.cell[1] + dy) in self.grass for dx, dy in MOVES.values()] + [any(reach)]
                for unit, reach in zip(side.units, in_reach, strict=True)
            ],
            "target_mask": in_reach,
        }

    def render(self) -> Any:
        """The whole board from red's side, without fog. As text, red has O, W and S, and blue o, w and s."""
        if self.render_mode is None:
            return None
        letters = [["#" if rock else "." for rock in row] for row in self.terrain]
        for player, side in self.sides.items():
            marks = [("*", cell) for cell in side.crystals]
            marks += [(piece.kind[0], piece.cell) for piece in [*side.units, side.outpost]]
            for letter, cell in marks:
                x, y = cell if player == "red" else turned(cell)
                letters[y][x] = letter.upper() if player == "red" else letter
        if self.render_mode == "ansi":
            return "\n".join(map(" ".join, letters))
        image = np.full((SIZE, PIXELS, SIZE, PIXELS, 3), 24, np.uint8)
        for (y, x), letter in np.ndenumerate(letters):
            if letter != ".":
                margin = {"#": 1, "o": 2, "s": 5, "w": 8, "*": 9}[letter.lower()]
                side_color = (230, 70, 60) if letter.isupper() else (90, 160, 255)
                color = {"#": (110, 110, 110), "*": (80, 210, 110)}.get(letter, side_color)
                image[y, margin:-margin, x, margin:-margin] = color
        return image.reshape(SIZE * PIXELS, -1, 3)

    def scripted_policy(self, observation: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """For one player's view: strike the weakest enemy in reach. Otherwise workers fetch, and soldiers advance."""
        cells = {name: np.rint(observation[name][:, :2] * (SIZE - 1)) for name in [*UNITS, "crystal"]}
        holding = observation["worker_holding"]
        goals = [HOME if crystal >= 0 else cells["crystal"][row] for row, crystal in enumerate(holding)]
        goals += [turned(HOME)] * len(cells["soldier"])
        steps = np.concatenate([cells[name] for name in UNITS])[:, None] + np.array(list(MOVES.values()))
        distances = ((steps - np.reshape(goals, (-1, 1, 2))) ** 2).sum(axis=2)
        moves = np.where(observation["order_mask"][:, :-1], distances, np.inf).argmin(axis=1)
        health = np.ones(observation["target_mask"].shape[1])
        health[: len(observation["enemy"])] = observation["enemy"][:, 2]
        return {
            "order": np.where(observation["order_mask"][:, -1], ORDERS.index("attack"), moves),
            "target": np.where(observation["target_mask"], health, np.inf).argmin(axis=1),
        }
