"""Specs, batches and a short supervised loop for the tests of what a policy can learn."""

import numpy as np
import torch

import entityspec as es
from entityspec.encoding.forms import as_batch
from entityspec.nn import EntityPolicy

STEPS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])


def batch_of(spec, *raws):
    return spec.compile().encode_batch(raws)


def rows(array):
    """From (envs, rows, ...) to a `Ragged`."""
    array = np.asarray(array, np.float32 if array.dtype.kind == "f" else array.dtype)
    return es.Ragged.from_lengths(np.concatenate(array), np.full(len(array), array.shape[1]))


def entries(action):
    return action.values if isinstance(action, es.Ragged) else action


def taught(spec, lesson, steps=200, batch_size=64, **options):
    """A policy that has been taught the `(observations, actions)` that `lesson(count, rng)` gives."""
    torch.manual_seed(0)
    rng, policy = np.random.default_rng(0), EntityPolicy(spec, **options)
    policy.update_statistics(*lesson(500, rng))
    adam = torch.optim.Adam(policy.parameters(), fused=True)
    for step in range(steps):
        adam.param_groups[0]["lr"] = 8e-3 * (1 - step / steps)
        adam.zero_grad()
        (-policy(*lesson(batch_size, rng)).log_prob.mean()).backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 1)
        adam.step()
    return policy.requires_grad_(False)


def accuracy(policy, lesson, action="go"):
    observations, actions = lesson(500, np.random.default_rng(1))
    return np.mean(entries(policy(observations, deterministic=True).actions[action]) == entries(actions[action]))


def stirred(policy):
    """Far from its first weights, at which all choices are about as likely and some parts have little effect."""
    with torch.no_grad():
        for weights in policy.parameters():
            weights.add_(0.2 * torch.randn_like(weights))
    return policy


def numbers(out):
    return torch.stack([out.log_prob, out.entropy, out.value], -1)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=2e-3)


PLACE = es.Scalar("x", 0, 9, integer=True, normalize=True), es.Scalar("y", 0, 5, integer=True)
TEAM = es.Categorical("team", ["red", "blue"])

# It has every part of the network: a center, a map, a shared category, links, hidden rows and each kind of `when`.
BATTLE = es.Spec(
    {
        "hero": es.Entity(*PLACE, TEAM, es.Angle("heading"), max_count=1),
        "unit": es.Entity(*PLACE, TEAM, es.Ref("foe", ["hero", "unit"], optional=True), es.Flag("unseen"), max_count=6),
        "card": es.Entity(es.Scalar("cost", 0, 1e6, scale="log"), es.Vector("position", 3, optional=True), max_count=4),
    },
    globals=["tick", es.Grid("terrain", (6, 10), categories=3, encoding="index")],
    actions={
        "pick": es.Select(targets=["card", "unit"], optional=True),
        "order": es.Choice(["move", "attack"], actors=["hero", "unit"], masked=True, can_idle=True),
        "aim": es.Select(actors="unit", targets="unit", masked=True, can_idle=True, when={"order": "attack"}),
        "push": es.Continuous(2, -1, 3, actors="unit", when={"pick": "unit"}),
        "trade": es.Select(targets="card", when={"pick": "card"}),
    },
)


def battles(count, seed=0, spec=BATTLE):
    space = es.env.observation_space(spec)
    space.seed(seed)
    return es.tree.concatenate(as_batch(spec, space.sample())[0] for _ in range(count))
