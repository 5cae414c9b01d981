"""Skirmish: a squad holds out against raiders. Units die, and new ones arrive on both sides."""

from enum import Enum
from typing import Annotated, Any, Literal

import attrs
import numpy as np
from numpy.typing import NDArray

import entityspec as es

Cell = tuple[int, int]

SIZE, MAX_HEALTH, ITEMS = 12, 10, 50_000
MOVES = {"wait": (0, 0), "up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
UNIT_EVERY, ENEMY_EVERY = 8, 4  # steps between arrivals
PIXELS = 16  # along one side of a cell


class Kind(Enum):
    KNIGHT = "knight"
    ARCHER = "archer"


REACH = {Kind.KNIGHT: 1, Kind.ARCHER: 3}
STRENGTH = {Kind.KNIGHT: 3, Kind.ARCHER: 1}


@attrs.define
class Fighter:
    """The game's own object, which the encoder reads as it is."""

    id: int
    x: Annotated[int, es.Scalar(low=0, high=SIZE - 1, integer=True)]
    y: Annotated[int, es.Scalar(low=0, high=SIZE - 1, integer=True)]
    health: Annotated[int, es.Scalar(low=0, high=MAX_HEALTH, integer=True, normalize=True)]
    kind: Kind
    item: Annotated[int, es.Categorical(categories=ITEMS, encoding="index")]

    def distance(self, other: "Fighter") -> int:
        return abs(self.x - other.x) + abs(self.y - other.y)

    def reaches(self, other: "Fighter") -> bool:
        return self.distance(other) <= REACH[self.kind]

    def strike(self, other: "Fighter") -> None:
        other.health -= STRENGTH[self.kind] + self.item % 3


class Skirmish(es.EntityEnv):
    """The player's units arrive on the left edge of a 12 x 12 grid, and enemies on the right one.

    Observation: the entities `unit` and `enemy`, each x, y, `health`, `kind` (knight or archer) and `item`, an
    index among 50,000 that adds `item % 3` to each strike; the global `step`.
    Action: for each unit `attack`, an enemy in reach or none, and `move`: wait, up, down, left or right, to a
    free cell. Units strike, then move in row order. Then each enemy strikes the nearest unit, or else nears it.
    A unit arrives every 8 steps and an enemy every 4, while there is room.
    Reward: 1 for each enemy that dies, -1 for each unit.
    Ending: terminated when the last unit dies; truncated after `max_steps`.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        max_units: int = 8,
        max_enemies: int = 12,
        max_steps: int = 100,
        on_illegal: Literal["ignore", "raise"] = "ignore",
        render_mode: str | None = None,
    ) -> None:
        spec = es.Spec(
            {
                "unit": es.Entity.from_class(Fighter, max_count=max_units, exclude=["id"]),
                "enemy": es.Entity.from_class(Fighter, max_count=max_enemies, exclude=["id"]),
            },
            globals=[es.Scalar("step", 0, max_steps, integer=True, normalize=True, clip=True)],
            actions={
                "move": es.Choice(list(MOVES), actors="unit", masked=True),
                "attack": es.Select(actors="unit", targets=["enemy"], optional=True, masked=True),
            },
        )
        super().__init__(spec, on_illegal=on_illegal, render_mode=render_mode)
        self.max_units, self.max_enemies, self.max_steps = max_units, max_enemies, max_steps

    def begin(self, options: dict[str, Any]) -> es.TimeStep:
        self.steps = self.arrivals = 0
        self.units: dict[int, Fighter] = {}  # by id
        self.enemies: dict[int, Fighter] = {}
        self.taken: set[Cell] = set()
        for _ in range((self.max_units + 1) // 2):
            self.arrive(self.units, 0)
        for _ in range((self.max_enemies + 3) // 4):
            self.arrive(self.enemies, SIZE - 1)
        return es.restart(self.observe())

    def act(self, actions: dict[str, Any]) -> es.TimeStep:
        self.steps += 1
        for unit, target in actions["attack"]:
            if target is not None:
                self.units[unit].strike(self.enemies[target[1]])
        killed = self.bury(self.enemies)
        for unit, move in actions["move"]:
            self.walk(self.units[unit], *MOVES[move])
        for enemy in self.enemies.values():
            self.raid(enemy)
        lost = self.bury(self.units)
        info = {"killed": killed, "lost": lost}
        if not self.units:
            return es.termination(killed - lost, self.observe(), info=info)
        if self.steps % UNIT_EVERY == 0 and len(self.units) < self.max_units:
            self.arrive(self.units, 0)
        if self.steps % ENEMY_EVERY == 0 and len(self.enemies) < self.max_enemies:
            self.arrive(self.enemies, SIZE - 1)
        result = es.truncation if self.steps >= self.max_steps else es.transition
        return result(killed - lost, self.observe(), info=info)

    def observe(self) -> dict[str, Any]:
        units, enemies = list(self.units.values()), list(self.enemies.values())
        return {
            "unit": es.Rows(units, ids=list(self.units)),
            "enemy": es.Rows(enemies, ids=list(self.enemies)),
            "global": [self.steps],
            "move_mask": [
                [move == "wait" or self.is_free(unit.x + dx, unit.y + dy) for move, (dx, dy) in MOVES.items()]
                for unit in units
            ],
            "attack_mask": [[unit.reaches(enemy) for enemy in enemies] for unit in units],
        }

    def is_free(self, x: int, y: int) -> bool:
        return 0 <= x < SIZE and 0 <= y < SIZE and (x, y) not in self.taken

    def arrive(self, side: dict[int, Fighter], x: int) -> None:
        if free := [y for y in range(SIZE) if self.is_free(x, y)]:
            place, kind, item = self.np_random.integers([len(free), len(Kind), ITEMS]).tolist()
            side[self.arrivals] = Fighter(self.arrivals, x, free[place], MAX_HEALTH, list(Kind)[kind], item)
            self.taken.add((x, free[place]))
            self.arrivals += 1

    def walk(self, fighter: Fighter, dx: int, dy: int) -> bool:
        """A cell that was free in the mask may have been taken since; then the fighter stays."""
        if not self.is_free(fighter.x + dx, fighter.y + dy):
            return False
        self.taken.remove((fighter.x, fighter.y))
        fighter.x, fighter.y = fighter.x + dx, fighter.y + dy
        self.taken.add((fighter.x, fighter.y))
        return True

    def raid(self, enemy: Fighter) -> None:
        if not self.units:
            return
        unit = min(self.units.values(), key=enemy.distance)
        if enemy.reaches(unit):
            enemy.strike(unit)
        elif not self.walk(enemy, (unit.x > enemy.x) - (unit.x < enemy.x), 0):
            self.walk(enemy, 0, (unit.y > enemy.y) - (unit.y < enemy.y))

    def bury(self, side: dict[int, Fighter]) -> int:
        dead = [fighter for fighter in side.values() if fighter.health <= 0]
        for fighter in dead:
            del side[fighter.id]
            self.taken.remove((fighter.x, fighter.y))
        return len(dead)

    def render(self) -> Any:
        """As text, a knight is K and an archer A: capitals for units, small letters for enemies."""
        if self.render_mode is None:
            return None
        if self.render_mode == "ansi":
            grid = [["."] * SIZE for _ in range(SIZE)]
            for side, case in ((self.units, str.upper), (self.enemies, str.lower)):
                for fighter in side.values():
                    grid[fighter.y][fighter.x] = case(fighter.kind.name[0])
            return "\n".join(map(" ".join, grid))
        image = np.full((SIZE, PIXELS, SIZE, PIXELS, 3), 24, np.uint8)
        for side, color in ((self.units, (90, 160, 255)), (self.enemies, (230, 70, 60))):
            for fighter in side.values():
                cell, margin = image[fighter.y, :, fighter.x], 3 if fighter.kind is Kind.KNIGHT else 5
                cell[margin:-margin, margin:-margin] = color
                cell[1, 3 : 3 + fighter.health] = (80, 210, 110)
        return image.reshape(SIZE * PIXELS, -1, 3)

    def scripted_policy(self, observation: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Strike the weakest enemy in reach. With none, close in on an enemy that is near, or else on the squad."""
        units, enemies = observation["unit"][:, :2], observation["enemy"][:, :2]
        weakness = np.zeros(self.max_enemies + 1)  # "no target" comes last, and is the last resort
        weakness[: len(enemies)] = 2 - observation["enemy"][:, 2]
        attacks = np.where(observation["attack_mask"], weakness, -1).argmax(axis=1)
        moves = np.zeros(len(units), np.int64)
        for row in np.flatnonzero(attacks == self.max_enemies):
            near = enemies[abs(enemies - units[row]).sum(axis=1) <= 4]
            goals = near if len(near) else units.mean(axis=0, keepdims=True)
            cells = units[row] + np.array(list(MOVES.values()))
            distances = abs(cells[:, None] - goals).sum(axis=2).min(axis=1)
            moves[row] = np.where(observation["move_mask"][row], distances, np.inf).argmin()
        return {"move": moves, "attack": attacks}
