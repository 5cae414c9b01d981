"""MultiSnake: one player steers several snakes, each of which may eat only the food of its own colour."""

import colorsys
from typing import Any

import numpy as np
from numpy.typing import NDArray

import entityspec as es

Cell = tuple[int, int]
Row = tuple[int, int, int]  # x, y and colour

MOVES = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
PIXELS = 16  # along one side of a cell


def at_least(least: int, option: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise es.SpecError(f"{option} = {value!r}: expected an integer of at least {least}")
    return int(value)


class MultiSnake(es.EntityEnv):
    """Snakes start one cell long, with one food of each colour on the board. The origin is the top left.

    Observation: the entities `head`, `body` and `food`, each x, y and `color`; the global `step`. A fixed
    `max_colors`, such as 32, gives rows of the same width for any number of snakes.
    Action: `move`, one of up, down, left and right for each head. Snakes move in the order of their colours.
    Reward: 1 / (num_snakes * (max_length - 1)) whenever a snake grows, by eating its own colour while shorter
    than `max_length`. So a perfect game returns 1. Food respawns after all have moved.
    Ending: terminated by a wall, any snake or another colour's food, or when every snake has its full
    length; truncated after `max_steps`.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self,
        board_size: int = 10,
        num_snakes: int = 2,
        max_length: int = 11,
        max_steps: int = 180,
        max_colors: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        max_colors = num_snakes if max_colors is None else max_colors
        board_size, num_snakes = at_least(2, "board_size", board_size), at_least(1, "num_snakes", num_snakes)
        max_length, max_steps = at_least(2, "max_length", max_length), at_least(1, "max_steps", max_steps)
        max_colors = at_least(num_snakes, "max_colors", max_colors)
        if board_size**2 < 2 * num_snakes:
            raise es.SpecError(f"board_size = {board_size}: too small for {num_snakes} snakes and their food")
        features = (
            es.Scalar("x", 0, board_size - 1, integer=True),
            es.Scalar("y", 0, board_size - 1, integer=True),
            es.Categorical("color", max_colors, encoding="one_hot"),
        )
        spec = es.Spec(
            {
                "head": es.Entity(*features, max_count=max_colors),
                "body": es.Entity(*features, max_count=min(max_colors * (max_length - 1), board_size**2)),
                "food": es.Entity(*features, max_count=max_colors),
            },
            globals=[es.Scalar("step", 0, max_steps, integer=True)],
            actions={"move": es.Choice(list(MOVES), actors="head")},
        )
        super().__init__(spec, render_mode=render_mode)
        self.board_size, self.num_snakes = board_size, num_snakes
        self.max_length, self.max_steps = max_length, max_steps

    def begin(self, options: dict[str, Any]) -> es.TimeStep:
        self.steps = self.growth = 0
        self.snakes: list[list[Cell]] = []  # by colour; the head comes first
        self.snake_cells: set[Cell] = set()
        self.food: dict[Cell, int] = {}  # the colour at each cell
        for color in range(self.num_snakes):
            cell = self.free_cell()
            self.snakes.append([cell])
            self.snake_cells.add(cell)
            self.food[self.free_cell()] = color
        return es.restart(self.observe(), {"num_snakes": self.num_snakes})

    def act(self, actions: dict[str, Any]) -> es.TimeStep:
        if self.steps < self.max_steps:  # play may go on after a truncation
            self.steps += 1
        eaten, grown, outcome = [], 0, None
        size, snake_cells, food = self.board_size, self.snake_cells, self.food
        for color, move in actions["move"]:
            snake = self.snakes[color]
            (x, y), (dx, dy) = snake[0], MOVES[move]
            cell = x, y = x + dx, y + dy
            on_food = cell in food
            if not (0 <= x < size and 0 <= y < size):
                outcome = "wall"
            elif cell in snake_cells:
                outcome = "snake"
            elif on_food and food[cell] != color:
                outcome = "wrong food"
            else:
                snake.insert(0, cell)
                snake_cells.add(cell)
                if on_food:
                    eaten.append(food.pop(cell))
                if on_food and len(snake) <= self.max_length:
                    grown += 1
                else:
                    snake_cells.remove(snake.pop())
        for color in eaten:
            if len(snake_cells) + len(food) < size * size:
                food[self.free_cell()] = color
        return self.conclude(len(eaten), grown, outcome)

    def conclude(self, eaten: int, grown: int, outcome: str | None) -> es.TimeStep:
        self.growth += grown
        full_growth = self.num_snakes * (self.max_length - 1)
        reward = grown / full_growth
        if outcome is None and self.growth == full_growth:
            outcome = "won"
        if outcome is None and self.steps < self.max_steps:
            return es.transition(reward, self.observe(), info={"eaten": eaten})
        info = {"eaten": eaten, "outcome": outcome or "time", "score": self.growth / full_growth}
        return (es.termination if outcome else es.truncation)(reward, self.observe(), info=info)

    def observe(self) -> dict[str, Any]:
        heads: list[Row] = []
        bodies: list[Row] = []
        food: list[Row] = []
        for color, snake in enumerate(self.snakes):
            rows = heads
            for x, y in snake:
                rows.append((x, y, color))
                rows = bodies
        for (x, y), color in self.food.items():
            food.append((x, y, color))
        return {"head": heads, "body": bodies, "food": food, "global": (self.steps,)}

    def free_cell(self) -> Cell:
        while True:
            cell = divmod(int(self.np_random.random() * self.board_size**2), self.board_size)
            if cell not in self.snake_cells and cell not in self.food:
                return cell

    def render(self) -> Any:
        """As text, a head is a capital, its body that small letter, and food the colour's number, modulo 10."""
        return self.draw(self.observe())

    def draw(self, raw: dict[str, Any]) -> Any:
        if self.render_mode is None:
            return None
        if self.render_mode == "ansi":
            grid = [["."] * self.board_size for _ in range(self.board_size)]
            for name, first, kinds in (("head", "A", 26), ("body", "a", 26), ("food", "0", 10)):
                for x, y, color in raw[name]:
                    grid[y][x] = chr(ord(first) + color % kinds)
            return "\n".join(map(" ".join, grid))
        image = np.full((self.board_size, PIXELS, self.board_size, PIXELS, 3), 24, np.uint8)
        for name, margin, brightness in (("head", 1, 255), ("body", 2, 160), ("food", 5, 255)):
            for x, y, color in raw[name]:
                rgb = colorsys.hsv_to_rgb(color / self.num_snakes, 0.7, brightness)
                image[y, margin:-margin, x, margin:-margin] = rgb
        return image.reshape(self.board_size * PIXELS, -1, 3)

    def scripted_policy(self, observation: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Each snake takes the safe move that gets nearest to its food, and shuns dead ends."""
        heads, bodies, food = (
            [(int(x), int(y), one_hot.index(1)) for x, y, *one_hot in observation[name].tolist()]
            for name in ("head", "body", "food")
        )
        goals = {color: (x, y) for x, y, color in food}
        taken = {(x, y) for x, y, _ in heads + bodies}
        moves = []
        for x, y, color in heads:
            goal = goals.get(color, (x, y))
            blocked = taken | (set(goals.values()) - {goal})
            cells = [(x + dx, y + dy) for dx, dy in MOVES.values()]
            costs = [(-self.room(cell, blocked), abs(cell[0] - goal[0]) + abs(cell[1] - goal[1])) for cell in cells]
            moves.append(costs.index(min(costs)))
            taken.add(cells[moves[-1]])
        return {"move": np.array(moves)}

    def room(self, start: Cell, blocked: set[Cell]) -> int:
        """How many free cells can be reached from `start`, counted up to a snake's full length."""
        reached: set[Cell] = set()
        frontier = [start]
        while frontier and len(reached) < self.max_length:
            cell = x, y = frontier.pop()
            if 0 <= x < self.board_size and 0 <= y < self.board_size and cell not in blocked and cell not in reached:
                reached.add(cell)
                frontier += (x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)
        return len(reached)
