"""Minefield: a rover crosses a field of mines, and can defuse a few of them on its way."""

import heapq
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import entityspec as es

Cell = tuple[int, int]

MOVES = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
ORDERS = [*MOVES, "defuse"]
DAMAGE = {"light": 0.25, "heavy": 1.0}
STEP_COST = 0.01
PIXELS = 16  # along one side of a cell
LOOKS = {
    "light": ("o", (240, 200, 70)),
    "heavy": ("X", (230, 70, 60)),
    "exit": ("E", (80, 210, 110)),
    "rover": ("@", (90, 160, 255)),
}


class Minefield(es.EntityEnv):
    """The rover starts on the left edge and the exit lies on the right one. The origin is the top left.

    Observation: the entities `rover` (x, y, `charges`), `exit` (x, y) and `mine` (x, y and `kind`, light or
    heavy); the global `step`. All numbers are normalised to 0..1.
    Action: `order`, one global choice of up, down, left, right and defuse. Defusing spends a charge and removes
    the mines on the four cells beside the rover. The mask rules out leaving the field, and defusing with no
    charge or no mine.
    Reward: -0.01 a step; 1 more at the exit; 0.25 less on a light mine and 1 less on a heavy one, which then go.
    Ending: terminated by the exit or a heavy mine; truncated after `max_steps`.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        size: int = 8,
        num_mines: int = 12,
        max_charges: int = 2,
        max_steps: int = 50,
        on_illegal: Literal["ignore", "raise"] = "ignore",
        render_mode: str | None = None,
    ) -> None:
        if size < 3 or max_charges < 1 or max_steps < 1:
            raise es.SpecError(
                f"size = {size}, max_charges = {max_charges}, max_steps = {max_steps}: expected at least 3, 1 and 1"
            )
        if not 1 <= num_mines <= size * (size - 2):
            raise es.SpecError(f"num_mines = {num_mines}: expected 1 to {size * (size - 2)} (or raise the size)")
        position = [es.Scalar(axis, 0, size - 1, integer=True, normalize=True) for axis in "xy"]
        charges = es.Scalar("charges", 0, max_charges, integer=True, normalize=True)
        spec = es.Spec(
            {
                "rover": es.Entity(*position, charges, max_count=1),
                "exit": es.Entity(*position, max_count=1),
                "mine": es.Entity(*position, es.Categorical("kind", list(DAMAGE)), max_count=num_mines),
            },
            globals=[es.Scalar("step", 0, max_steps, integer=True, normalize=True, clip=True)],
            actions={"order": es.Choice(ORDERS, masked=True)},
        )
        super().__init__(spec, on_illegal=on_illegal, render_mode=render_mode)
        self.size, self.num_mines, self.max_charges, self.max_steps = size, num_mines, max_charges, max_steps

    def begin(self, options: dict[str, Any]) -> es.TimeStep:
        rng, size = self.np_random, self.size
        self.steps, self.charges = 0, self.max_charges
        self.rover: Cell = 0, int(rng.integers(size))
        self.exit: Cell = size - 1, int(rng.integers(size))
        numbers = size + rng.choice(size * (size - 2), self.num_mines, replace=False)  # none on those two edges
        self.mines = {divmod(number, size): "heavy" if rng.random() < 0.5 else "light" for number in numbers.tolist()}
        return es.restart(self.observe())

    def act(self, actions: dict[str, Any]) -> es.TimeStep:
        self.steps += 1
        order = actions["order"].label  # None if it was masked out, and the rover stands still
        if order == "defuse":
            self.charges -= 1
            for cell in neighbours(self.rover):
                self.mines.pop(cell, None)
        elif order is not None:
            self.rover = neighbours(self.rover)[actions["order"].index]
        mine = self.mines.pop(self.rover, None)
        reward = (self.rover == self.exit) - STEP_COST - (DAMAGE[mine] if mine else 0)
        if self.rover == self.exit or mine == "heavy":
            return es.termination(reward, self.observe(), info={"outcome": "mine" if mine else "exit"})
        if self.steps >= self.max_steps:
            return es.truncation(reward, self.observe(), info={"outcome": "time"})
        return es.transition(reward, self.observe())

    def observe(self) -> dict[str, Any]:
        around = neighbours(self.rover)
        can_defuse = self.charges > 0 and any(cell in self.mines for cell in around)
        return {
            "rover": [(*self.rover, self.charges)],
            "exit": [self.exit],
            "mine": [(x, y, kind) for (x, y), kind in self.mines.items()],
            "global": [self.steps],
            "order_mask": [*map(self.inside, around), can_defuse],
        }

    def inside(self, cell: Cell) -> bool:
        return 0 <= cell[0] < self.size and 0 <= cell[1] < self.size

    def render(self) -> Any:
        """As text, the rover is @, the exit E, a light mine o and a heavy one X."""
        if self.render_mode is None:
            return None
        things = self.mines | {self.exit: "exit", self.rover: "rover"}
        if self.render_mode == "ansi":
            grid = [["."] * self.size for _ in range(self.size)]
            for (x, y), thing in things.items():
                grid[y][x] = LOOKS[thing][0]
            return "\n".join(map(" ".join, grid))
        image = np.full((self.size, PIXELS, self.size, PIXELS, 3), 24, np.uint8)
        for (x, y), thing in things.items():
            margin = 4 if thing in DAMAGE else 1
            image[y, margin:-margin, x, margin:-margin] = LOOKS[thing][1]
        return image.reshape(self.size * PIXELS, -1, 3)

    def scripted_policy(self, observation: dict[str, NDArray[Any]]) -> dict[str, Any]:
        """Follow the cheapest path to the exit, and defuse any mine that is next on it."""
        (rover,), (exit_cell,), mine_cells = (
            [(round(x), round(y)) for x, y in (observation[name][:, :2] * (self.size - 1)).tolist()]
            for name in ("rover", "exit", "mine")
        )
        damage = dict(zip(mine_cells, (observation["mine"][:, 2:] @ list(DAMAGE.values())).tolist(), strict=True))
        costs: dict[Cell, float] = {}  # of entering a cell and going on to the exit
        frontier = [(0.0, exit_cell)]
        while frontier:
            cost, cell = heapq.heappop(frontier)
            if self.inside(cell) and cell not in costs:
                costs[cell] = cost
                for other in neighbours(cell):
                    heapq.heappush(frontier, (cost + STEP_COST + damage.get(other, 0), other))
        around = neighbours(rover)
        best = min(filter(self.inside, around), key=costs.__getitem__)
        defuse = ORDERS.index("defuse")
        return {"order": defuse if best in damage and observation["order_mask"][defuse] else around.index(best)}


def neighbours(cell: Cell) -> list[Cell]:
    return [(cell[0] + dx, cell[1] + dy) for dx, dy in MOVES.values()]
