"""The library's share of a step: the whole step against the game's own `act`, on the same recorded episodes.

`act` includes the game's `observe`, and its calls of `Rows` and `transition`. The share is the rest: reading and
checking the actions, and encoding the observation.
"""

import time

import gymnasium as gym

from tests.benchmarks.timing import Result

ROUNDS = 15
GAMES = [  # the title, the env, its options and how many episodes
    ("Skirmish", "Skirmish", {}, 10),
    ("Swarm of 4,096 drones", "Swarm", {}, 1),
    ("Swarm of 65,536 drones", "Swarm", {"num_drones": 65_536, "max_steps": 10}, 1),
]


def scripted_episode(env, seed):
    """The actions of each step, as `step` takes them and as `act` gets them."""
    given, read, act = [], [], env.act
    env.act = lambda actions: read.append(actions) or act(actions)
    observation, _ = env.reset(seed=seed)
    ended = False
    while not ended:
        given.append(env.scripted_policy(observation))
        observation, _, terminated, truncated, _ = env.step(given[-1])
        ended = terminated or truncated
    del env.act
    return given, read


def replay(env, method, episodes):
    """Seconds a step. Resets are not timed."""
    seconds = 0.0
    for seed, actions in enumerate(episodes):
        env.reset(seed=seed)
        start = time.process_time()
        for action in actions:
            method(action)
        seconds += time.process_time() - start
    return seconds / sum(map(len, episodes))


def results():
    for title, name, options, count in GAMES:
        env = gym.make(f"entityspec_envs:{name}-v0", **options).unwrapped
        given, read = zip(*(scripted_episode(env, seed) for seed in range(count)), strict=True)
        rounds = [(replay(env, env.step, given), replay(env, env.act, read)) for _ in range(ROUNDS)]
        whole, game = map(min, zip(*rounds, strict=True))
        work = f"{title}, a whole step: the library's share is {1 - game / whole:.0%}"
        yield Result(work, "its `act`", whole, game, 0.6 if name == "Skirmish" else None)
