"""An env and a training script as a user would write them. A line that ends in "refused" has a typo."""

import enum
from typing import Any

import gymnasium as gym
import numpy as np

import entityspec as es
from entityspec.collect import collect
from entityspec.nn import EntityPolicy, train_ppo


class Move(enum.Enum):
    LEFT = -1
    RIGHT = 1


SPEC = es.Spec(
    {"unit": es.Entity(es.Scalar("x", -9, 9), max_count=2)},
    actions={
        "move": es.Choice(Move, actors="unit"),
        "aim": es.Select(targets="unit", optional=True),
        "thrust": es.Continuous(2, -1, 1),
    },
)


class Walk(es.EntityEnv):
    def __init__(self) -> None:
        super().__init__(SPEC)
        self.units: dict[str, int] = {}

    def begin(self, options: dict[str, Any]) -> es.TimeStep:
        self.units = {"ant": 0, "bee": 1}
        return es.restart(self.observe())

    def act(self, actions: es.Decisions) -> es.TimeStep:
        for unit, move in actions.choice("move"):
            self.units[unit] += move.value
        target: tuple[str, str] | None = actions.select("aim").target
        reward = float(actions.continuous("thrust").values.sum()) if target else len(actions["move"].labels)
        is_over = max(map(abs, self.units.values())) > 2
        return (es.termination if is_over else es.transition)(reward, self.observe())

    def observe(self) -> es.RawObservation:
        return {"unit": es.Rows([(x,) for x in self.units.values()], ids=self.units)}


class Released(Walk):
    def act(self, actions: es.Actions) -> es.TimeStep:
        return es.termination(len(actions["move"]), self.observe())


class Duel(es.MultiPlayerEnv):
    def act(self, actions: dict[str, es.Decisions]) -> es.TimeStep:
        return es.termination([len(actions[player].choice("move")) for player in self.players], {}, shape=2)


def train(folder: str) -> float:
    with es.record(Walk(), folder, infos=False) as env:
        observation, _ = env.reset(seed=0, episode_id="first")
        env.step(es.sample_actions(SPEC, observation), extras={"units": observation["unit"].shape[0]})
    collect(Walk, folder, 2, policy="random", seed=0, fsync=False)
    with es.record(es.EntityVectorEnv(Walk, 2), folder) as envs:
        batch, _ = envs.reset(seed=0)
        counts = batch["unit"].lengths
    policy = EntityPolicy(SPEC)
    train_ppo(policy, es.EntityVectorEnv(Walk, 2), 16, seed=0)
    sample = es.open_dataset(folder).sample(4)
    policy(sample.observations)
    own: es.Batch = {"unit": es.Ragged(np.zeros((2, 1), np.float32), [0, 2])}
    return float(counts.sum() + sample.observations["unit"].values.mean() + len(SPEC.compile().pad(own)))


def typos(actions: es.Decisions, folder: str) -> object:
    batch, _ = es.record(es.EntityVectorEnv(Walk, 2), folder).reset()
    observation, _ = es.record(Walk(), folder).reset()
    return [
        actions["move"].lable,  # refused
        actions.choice("move").targets,  # refused
        actions.select("aim").traget,  # refused
        actions.continuous("thrust").values.shpae,  # refused
        batch["unit"].lenghts,  # refused
        observation["unit"].shpae,  # refused
        SPEC.compile().encode_batch([])["unit"].ofsets,  # refused
        es.open_dataset(folder).sample(4).observations["unit"].lenghts,  # refused
        es.open_dataset(folder)[0].actions["move"].vaules,  # refused
        collect(Walk, folder, 2, polcy="random"),  # refused
        es.record(gym.Wrapper[int, int, int, int](gym.Env()), folder, info=False),  # refused
        es.record(Walk(), folder, infos="no"),  # refused
        es.Writer(folder, entity_spec=SPEC, metdata={}),  # refused
        es.recrod,  # refused
    ]
