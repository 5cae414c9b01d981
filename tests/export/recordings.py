"""Datasets that the tests of exports and of the command line share."""

import gymnasium as gym
import numpy as np

import entityspec as es
from entityspec import testing
from entityspec.collect import collect

SAMPLES = {
    "MultiSnake-v0": {},
    "Minefield-v0": {},
    "Skirmish-v0": {},
    "Swarm-v0": {"num_drones": 20, "max_steps": 30},
    "TreasureHunt-v0": {},
    "BestOfMany-v0": {},
    "Courier-v0": {"max_steps": 30},
}
MARKUP = "</script><img src=x onerror=\"document.title='broken'\">[bold]\x1b[2J'; DROP TABLE t; --"


def sample(folder, env_id, episodes=3, wrapper=lambda env: env, policy="random"):
    def make():
        return wrapper(gym.make(f"entityspec_envs:{env_id}", **SAMPLES[env_id]))

    collect(make, folder, episodes, seed=0, policy=policy)
    return es.open_dataset(folder)


def with_infos(folder, *episodes):
    """An episode for each list of infos."""
    with es.Writer(folder, gym.spaces.Discrete(2), gym.spaces.Discrete(2)) as writer:
        for infos in episodes:
            steps = len(infos) - 1
            writer.add_episode([0] * len(infos), [0] * steps, [1.0] * steps, terminated=True, infos=infos)
    return es.open_dataset(folder)


def counting(folder, *lengths):
    """Observation t is [t], and reward t is t. Above 256 steps, an episode is stored in several pieces."""
    with es.Writer(folder, gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2)) as writer:
        for length in lengths:
            times = np.arange(length + 1, dtype=np.float32)
            infos = [{"t": time} for time in range(length + 1)]
            writer.add_episode(times[:, None], np.arange(length) % 2, times[:-1], truncated=True, infos=infos)
    return es.open_dataset(folder)


def hostile(folder):
    """Markup in every name, label, id and info."""
    features = "x", "y", es.Categorical(MARKUP, [MARKUP, "plain"]), "__proto__", "_step"
    name = f"../{MARKUP}"
    spec = es.Spec({name: es.Entity(*features, max_count=2)}, actions={MARKUP: es.Choice([MARKUP], actors=name)})
    observation = spec.compile().encode({name: [(1, 2, MARKUP, 3, 4)]})
    with es.Writer(folder, entity_spec=spec, env_id=MARKUP, metadata={MARKUP: MARKUP}) as writer:
        episode = writer.begin(observation, {MARKUP: MARKUP}, id=MARKUP, ids={name: [MARKUP]})
        episode.step({MARKUP: np.array([0])}, observation, 1.0, True)
    return es.open_dataset(folder)


def fingerprints(folder):
    """What happened in each episode, by its number in its run."""
    return {
        int(episode.id.rpartition("-")[2]): (
            episode.seed,
            episode.complete,
            episode.rewards.tolist(),
            episode.observations["head"].values.tobytes(),
            episode.actions["move"].values.tobytes(),
        )
        for episode in es.open_dataset(folder)
    }


def generated(folder, draw):
    """Two episodes of a generated spec, with infos of every kind."""
    spec = draw(testing.specs())
    for _ in range(2):
        episode = draw(testing.episodes(spec, max_steps=3, infos=testing.infos()))
        with es.Recorder(episode.make_env(), folder) as env:
            env.reset(seed=episode.seed)
            for action in episode.actions:
                env.step(action)
    return es.open_dataset(folder)
