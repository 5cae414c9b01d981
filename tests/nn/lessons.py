"""Two tasks that are cloned from a recording with the default settings. Each gives the clone's share of successes."""

import tempfile

import numpy as np
import torch

import entityspec as es
from entityspec.nn import EntityPolicy, clone_behaviour
from tests.nn.games import STEPS, accuracy, rows


def cloned(spec, lesson, steps, seed):
    observations, actions = lesson(steps + 1, np.random.default_rng(seed + 2))
    with tempfile.TemporaryDirectory() as folder:
        with es.Writer(folder, entity_spec=spec) as writer:
            writer.add_episode(observations, es.tree.take(actions, slice(steps)), np.zeros(steps), terminated=True)
        torch.manual_seed(seed)
        clone_behaviour(policy := EntityPolicy(spec), es.open_dataset(folder), seed=seed)
    return policy.requires_grad_(False)


def richest_cell(axes=None, seed=0, steps=16_000):
    """Each of 4 units steps to the richest of the cells beside it, on a map of 14 x 9."""
    place = es.Scalar("x", 0, 13, integer=True), es.Scalar("y", 0, 8, integer=True)
    grid = es.Grid("map", (14, 9) if axes else (9, 14), 0, 1e6, axes=axes)
    spec = es.Spec({"unit": es.Entity(*place)}, globals=[grid], actions={"go": es.Choice(4, actors="unit")})

    def lesson(count, rng):
        riches, units = 500 * rng.random((count, 9, 14), np.float32), rng.integers([14, 9], size=(count, 4, 2))
        x, y = np.moveaxis(units[:, :, None] + STEPS + 1, -1, 0)
        around = np.pad(riches, [(0, 0), (1, 1), (1, 1)], constant_values=-1)[np.arange(count)[:, None, None], y, x]
        stored = riches[:, ::-1].transpose(0, 2, 1) if axes else riches
        observations = {"unit": rows(units * 1.0), "global": np.zeros((count, 0), np.float32), "global_map": stored}
        return observations, {"go": rows(around.argmax(-1))}

    return accuracy(cloned(spec, lesson, steps, seed), lesson)


def heal_or_hit(place=("x", "y"), seed=0, steps=4_000):
    """Each of 3 units heals a friend or hits an enemy, at random. A success is a target that suits the order."""
    spec = es.Spec(
        {"unit": es.Entity(*place), "other": es.Entity(*place, es.Flag("friend"), max_count=4)},
        actions={
            "order": es.Choice(["hit", "heal", "wait"], actors="unit"),
            "target": es.Select(actors="unit", targets="other", when={"order": ["hit", "heal"]}),
        },
    )

    def lesson(count, rng):
        units, others = rng.random((count, 3, len(place))), rng.random((count, 4, len(place) + 1))
        others[:, :, -1], orders = [0, 1, 0, 1], rng.integers(2, size=(count, 3))
        actions = {"order": rows(orders), "target": rows(orders + 2 * rng.integers(2, size=(count, 3)))}
        return {"unit": rows(units), "other": rows(others)}, actions

    actions = cloned(spec, lesson, steps, seed)(lesson(500, np.random.default_rng(1))[0]).actions
    assert 0.4 < np.mean(actions["order"].values) < 0.6, "the clone should mix its orders, as its teacher does"
    return np.mean(actions["target"].values % 2 == actions["order"].values)
