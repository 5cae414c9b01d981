"""Jumanji's travelling salesman problem as a `BatchEnv`. It needs `jumanji` and `dm-tree`."""

import jax
import numpy as np
from jumanji.environments import TSP

import entityspec as es

GAME = TSP()
PLACE = es.Vector("position", 2)
SPEC = es.Spec(
    {
        "salesman": es.Entity(PLACE, max_count=1),
        "home": es.Entity(PLACE, max_count=1),
        "city": es.Entity(PLACE, max_count=GAME.num_cities),
    },
    globals=["cities_left"],
    actions={"go": es.Select(actors="salesman", targets="city")},
)
start_all = jax.jit(jax.vmap(lambda key: GAME.step(GAME.reset(key)[0], 0)[0]))  # a round trip may start anywhere
step_all = jax.jit(jax.vmap(GAME.step))


class Tour(es.BatchEnv):
    """Visit 20 cities in the unit square by the shortest round trip.

    Observation: the positions of the `salesman`, his `home`, and each `city` that is left. The map is moved, turned
    and mirrored so that he is at the origin, his home on the x axis, and the cities mostly above it.
    Action: `go` to one of those cities.
    Reward: minus the distance, which for the last city includes the way home.
    Ending: terminated after the last city.
    """

    def __init__(self, num_envs, **options):
        super().__init__(SPEC, num_envs, **options)
        self.state = None

    def begin(self, games, options):
        # JAX compiles for each shape, so all games get a new start, and only the chosen ones take it.
        new = jax.tree.map(
            np.array, start_all(self.np_random.integers(2**32, size=(self.num_envs, 2), dtype=np.uint32))
        )
        self.state = self.state or new
        for old, fresh in zip(jax.tree.leaves(self.state), jax.tree.leaves(new), strict=True):
            old[games] = fresh[games]

    def act(self, actions):
        state, step = step_all(self.state, actions["go"].by_slot(0, actions["go"].targets)[:, 0])
        self.state = jax.tree.map(np.array, state)
        return es.BatchStep(step.reward, step.last())

    def observe(self, games):
        is_left, everyone = ~self.state.visited_mask[games], np.ones((len(games), 1), bool)
        places = self.state.coordinates[games] @ [1, 1j]  # as complex numbers, which are easy to turn
        places -= places[np.arange(len(games)), self.state.position[games], None]
        places *= np.exp(-1j * np.angle(places[:, :1]))
        side = np.copysign(1, (places.imag * is_left).sum(1, keepdims=True))
        places = np.stack([places.real, places.imag * side], 2)
        return {
            "salesman": es.Rows({"position": np.zeros((len(games), 1, 2))}, present=everyone),
            "home": es.Rows({"position": places[:, :1]}, present=everyone),
            "city": es.Rows({"position": places}, present=is_left),
            "global": {"cities_left": is_left.sum(1)},
        }


es.register("Tour-v0", Tour)
