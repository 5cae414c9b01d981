"""How often `drift` raises an alarm for two samples of one policy: `python -m tests.benchmarks.false_alarms`."""

import tempfile

import numpy as np

import entityspec as es
from entityspec.collect import collect

POLICIES = {"Skirmish-v0": "scripted", "MultiSnake-v0": "random", "Outposts-v0": "scripted", "CartPole-v1": "random"}
GAMES, SIZES, REPEATS = 600, [(10, 10), (10, 200), (100, 100)], 100


def main():
    rng = np.random.default_rng(0)
    for env_id, policy in POLICIES.items():
        with tempfile.TemporaryDirectory() as folder:
            collect(env_id, folder, GAMES, seed=0, policy=policy)
            data = es.open_dataset(folder, in_memory=True)
            games = np.unique([each.metadata.get("game", each.id) for each in data], return_inverse=True)[1]
        alarms = np.zeros(2, int)
        for first, second in SIZES * REPEATS:
            ranks = rng.permutation(GAMES)[games]
            drift = data[ranks < first].drift(data[ranks >= GAMES - second])
            alarms += [bool(drift.moved(0)), bool(drift.moved(0.1))]
        print(f"{env_id}: of {len(SIZES) * REPEATS} pairs, {alarms[0]} have a clear shift, {alarms[1]} one above 0.1")


if __name__ == "__main__":
    main()
