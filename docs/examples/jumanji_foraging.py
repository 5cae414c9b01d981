"""Jumanji's Level-Based Foraging as a `BatchEnv`, with its agents and food as entities.

pip install jumanji dm-tree
python docs/examples/jumanji_foraging.py
"""

import argparse

import jax
import numpy as np
from jumanji.environments import LevelBasedForaging

import entityspec as es

MOVES = ["wait", "up", "down", "left", "right", "load"]
GAME = LevelBasedForaging()
reset_all, step_all = jax.jit(jax.vmap(GAME.reset)), jax.jit(jax.vmap(GAME.step))


class Foraging(es.BatchEnv):
    """Agents walk a grid, and load food that is next to them if their levels add up to its own.

    Observation: the entities `agent` and `food`, each a position and a level. Food that was loaded is absent.
    Action: `move` for each agent, masked by Jumanji's own mask. An agent whose move is masked out waits.
    Reward: Jumanji's, one for each agent.
    Ending: terminated when all food is loaded; truncated at Jumanji's time limit.
    """

    def __init__(self, num_envs, **options):
        features = es.Vector("position", 2, 0, GAME.grid_size - 1, integer=True), es.Scalar("level", 1, integer=True)
        spec = es.Spec(
            {
                "agent": es.Entity(*features, max_count=GAME.num_agents),
                "food": es.Entity(*features, max_count=GAME.num_food),
            },
            actions={"move": es.Choice(MOVES, actors="agent", masked=True)},
        )
        super().__init__(spec, num_envs, **options)
        self.state = self.mask = None

    def begin(self, games, options):
        # JAX compiles for each shape, so all games get a new start, and only the chosen ones take it.
        state, step = reset_all(self.np_random.integers(2**32, size=(self.num_envs, 2), dtype=np.uint32))
        new = jax.tree.map(np.array, (state, step.observation.action_mask))
        if self.state is None:
            self.state, self.mask = new
        for old, fresh in zip(jax.tree.leaves((self.state, self.mask)), jax.tree.leaves(new), strict=True):
            old[games] = fresh[games]

    def act(self, actions):
        state, step = step_all(self.state, actions["move"].by_slot(fill=MOVES.index("wait")))
        self.state, self.mask = jax.tree.map(np.array, (state, step.observation.action_mask))
        terminated = self.state.food_items.eaten.all(1)
        return es.BatchStep(step.reward, terminated, truncated=step.last(), info=step.extras)

    def observe(self, games):
        def rows(things, present):
            return es.Rows({"position": things.position[games], "level": things.level[games]}, present=present)

        agents, food = self.state.agents, self.state.food_items
        return {
            "agent": rows(agents, np.ones((len(games), GAME.num_agents), bool)),
            "food": rows(food, ~food.eaten[games]),
            "move_mask": self.mask[games],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    envs = Foraging(arguments.envs, autoreset_mode="SameStep")
    envs.reset(seed=0)
    envs.action_space.seed(0)
    episodes = total_reward = 0
    for _ in range(arguments.steps):
        _, rewards, terminated, truncated, _ = envs.step(envs.action_space.sample())
        episodes += np.count_nonzero(terminated | truncated)
        total_reward += rewards.sum()
    print(f"{episodes} episodes ended, and random play earned {total_reward:.2f} in all")


if __name__ == "__main__":
    main()
