"""TreasureHunt: the guide's env. A hunter walks a grid and picks up coins and gems before time runs out."""

from typing import Any, NamedTuple

import entityspec as es

SIZE, TREASURES, MAX_STEPS = 8, 5, 40
MOVES = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
WORTH = {"coin": 1, "gem": 3}
POSITION = es.Scalar("x", 0, SIZE - 1, integer=True), es.Scalar("y", 0, SIZE - 1, integer=True)
SPEC = es.Spec(
    {
        "hunter": es.Entity(*POSITION, max_count=1),
        "treasure": es.Entity(*POSITION, es.Categorical("kind", list(WORTH)), max_count=TREASURES),
    },
    globals=[es.Scalar("steps_left", 0, MAX_STEPS, normalize=True)],
    actions={"move": es.Choice(list(MOVES))},
)
observe = es.Observer(SPEC, {"hunter": es.From(fields={"x": "hunter.0", "y": "hunter.1"}), "treasure": "treasures"})


class Treasure(NamedTuple):
    x: int
    y: int
    kind: str


class TreasureHunt(es.EntityEnv):
    metadata = {"render_modes": ["ansi"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(SPEC, render_mode=render_mode)

    def begin(self, options: dict[str, Any]) -> es.TimeStep:
        numbers = self.np_random.choice(SIZE * SIZE, 1 + TREASURES, replace=False)
        self.hunter, *cells = [divmod(int(number), SIZE) for number in numbers]
        self.treasures = {cell: Treasure(*cell, "gem" if self.np_random.random() < 0.3 else "coin") for cell in cells}
        self.steps_left = MAX_STEPS
        return es.restart(observe(self))

    def act(self, actions: dict[str, Any]) -> es.TimeStep:
        (x, y), (dx, dy) = self.hunter, MOVES[actions["move"].label]
        self.hunter = min(max(x + dx, 0), SIZE - 1), min(max(y + dy, 0), SIZE - 1)
        self.steps_left = max(self.steps_left - 1, 0)
        reward = WORTH[self.treasures.pop(self.hunter).kind] if self.hunter in self.treasures else 0
        if self.treasures and self.steps_left:
            return es.transition(reward, observe(self))
        return es.termination(reward, observe(self), info={"missed": len(self.treasures)})

    def render(self) -> Any:
        marks = {(x, y): kind[0] for x, y, kind in self.treasures.values()} | {self.hunter: "@"}
        lines = (" ".join(marks.get((x, y), ".") for x in range(SIZE)) for y in range(SIZE))
        return "\n".join(lines) if self.render_mode == "ansi" else None

    def scripted_policy(self, observation: dict[str, Any]) -> dict[str, Any]:
        """Step towards the nearest treasure."""
        offsets = observation["treasure"][:, :2] - observation["hunter"]
        distances = [abs(offsets - move).sum(axis=1).min(initial=2 * SIZE) for move in MOVES.values()]
        return {"move": distances.index(min(distances))}
