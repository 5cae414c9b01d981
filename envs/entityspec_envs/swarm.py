"""Swarm: thousands of drones, held as NumPy columns, fly to their docks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import entityspec as es

DRAG, POWER = 0.9, 0.002
MAX_SPEED = POWER / (1 - DRAG)  # along one axis
DOCK_RADIUS = 0.05
PIXELS, CHARACTERS = 256, 32  # along one side of the arena


class Swarm(es.EntityEnv):
    """Drones start adrift in a square arena, from -1 to 1 on both axes, with y pointing down.

    Observation, in float16: the entities `drone` (`position`, and `velocity` as a share of the top speed) and
    `dock` (`position`); the global `step`, normalised.
    Action: `thrust`, two numbers in -1..1 for each drone.
    Reward: 1 / num_drones for each drone that comes within 0.05 of a dock, and minus that for each that leaves
    the arena. Either way the drone is gone. So a perfect game returns 1.
    Ending: terminated when no drone is left; truncated after `max_steps`.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self, num_drones: int = 4096, num_docks: int = 3, max_steps: int = 200, render_mode: str | None = None
    ) -> None:
        position = es.Vector("position", 2, -1, 1)
        spec = es.Spec(
            {
                "drone": es.Entity(position, es.Vector("velocity", 2, -1, 1), max_count=num_drones),
                "dock": es.Entity(position, max_count=num_docks),
            },
            globals=[es.Scalar("step", 0, max_steps, normalize=True, clip=True)],
            actions={"thrust": es.Continuous(2, -1, 1, actors="drone")},
            dtype=np.float16,
        )
        super().__init__(spec, render_mode=render_mode)
        self.num_drones, self.num_docks, self.max_steps = num_drones, num_docks, max_steps

    def begin(self, options: dict[str, Any]) -> es.TimeStep:
        self.steps = 0
        self.ids = np.arange(self.num_drones)
        # The game itself runs in float32: float16 is slow to compute in, and too coarse for small moves.
        self.position = self.np_random.uniform(-0.9, 0.9, (self.num_drones, 2)).astype(np.float32)
        self.velocity = self.np_random.uniform(-0.5, 0.5, (self.num_drones, 2)).astype(np.float32)
        self.docks = self.np_random.uniform(-0.7, 0.7, (self.num_docks, 2)).astype(np.float32)
        return es.restart(self.observe())

    def act(self, actions: dict[str, Any]) -> es.TimeStep:
        self.steps += 1
        self.velocity = DRAG * self.velocity + (1 - DRAG) * actions["thrust"].values
        self.position = self.position + MAX_SPEED * self.velocity
        x, y = self.position.T
        docked = squared_distances(self.docks, self.position).min(axis=0) <= DOCK_RADIUS**2
        lost = (abs(x) > 1) | (abs(y) > 1)
        flying = np.flatnonzero(~(docked | lost))
        self.ids = self.ids[flying]
        self.position, self.velocity = self.position.take(flying, axis=0), self.velocity.take(flying, axis=0)
        info = {"docked": int(np.count_nonzero(docked)), "lost": int(np.count_nonzero(lost))}
        reward = (info["docked"] - info["lost"]) / self.num_drones
        if not len(flying):
            return es.termination(reward, self.observe(), info=info)
        result = es.truncation if self.steps >= self.max_steps else es.transition
        return result(reward, self.observe(), info=info)

    def observe(self) -> dict[str, Any]:
        return {
            "drone": es.Rows({"position": self.position, "velocity": self.velocity}, ids=self.ids),
            "dock": self.docks,
            "global": [self.steps],
        }

    def render(self) -> Any:
        """As text, a dock is O, and the marks . : * # stand for one, two, three and more drones."""
        if self.render_mode is None:
            return None
        if self.render_mode == "ansi":
            crowds = np.zeros((CHARACTERS, CHARACTERS), int)
            np.add.at(crowds, cells(self.position, CHARACTERS), 1)
            grid = np.array(list(" .:*#"))[np.minimum(crowds, 4)]
            grid[cells(self.docks, CHARACTERS)] = "O"
            return "\n".join(map(" ".join, grid))
        image = np.full((PIXELS, PIXELS, 3), 24, np.uint8)
        axis = np.linspace(-1, 1, PIXELS)
        for x, y in self.docks:
            image[np.hypot(axis - x, axis[:, None] - y) <= DOCK_RADIUS] = (80, 210, 110)
        image[cells(self.position, PIXELS)] = (150, 195, 255)
        return image

    def scripted_policy(self, observation: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Each drone steers for its nearest dock, and brakes as it gets near."""
        drones, docks = observation["drone"].astype(np.float32), observation["dock"].astype(np.float32)
        position, velocity = drones[:, :2], drones[:, 2:]
        nearest = docks[squared_distances(docks, position).argmin(axis=0)]
        return {"thrust": np.clip(10 * (nearest - position) - velocity, -1, 1)}


def squared_distances(docks: NDArray[Any], points: NDArray[Any]) -> NDArray[Any]:
    """Shaped (docks, points). NumPy is slow along a short last axis, so x and y are taken apart."""
    squares: NDArray[Any] = (points[:, 0] - docks[:, :1]) ** 2 + (points[:, 1] - docks[:, 1:]) ** 2
    return squares


def cells(points: NDArray[Any], side: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The rows and columns of points on a grid that covers the arena."""
    columns, rows = np.minimum((points.T + 1) / 2 * side, side - 1).astype(int)
    return rows, columns
