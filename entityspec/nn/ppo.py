"""Proximal policy optimisation, for an `EntityPolicy` on a vector env."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from attrs import frozen
from gymnasium.vector import VectorEnv
from torch import Tensor

from entityspec import tree
from entityspec.nn.optimizer import Optimizer, check_number
from entityspec.nn.packed import owners_of, to_tensor
from entityspec.nn.policy import EntityPolicy
from entityspec.nn.rollouts import Experience, Rollouts
from entityspec.spec.checks import check_count


@frozen(kw_only=True)
class PPOSettings:
    """The learning rate and `entropy_weight` fall to zero over a run, and `novelty_weight` over its first half.

    `novelty_weight` rewards taking the policy's `center` to places where it has rarely been. Without that, a policy
    in a dangerous world learns to stay at home before it has found any reward.
    """

    rollout_steps: int = 8  # of each env, between updates
    minibatch_size: int = 256
    epochs: int = 2
    learning_rate: float = 4e-3
    gamma: float = 0.95
    gae_lambda: float = 0.8
    clip: float = 0.2
    entropy_weight: float = 0.05
    novelty_weight: float = 0.1
    value_weight: float = 0.5

    def __attrs_post_init__(self) -> None:
        for name in ("rollout_steps", "minibatch_size", "epochs"):
            check_count(getattr(self, name), name, 2**31)
        for name in ("learning_rate", "clip", "entropy_weight", "novelty_weight", "value_weight"):
            check_number(getattr(self, name), name)
        for name in ("gamma", "gae_lambda"):
            check_number(getattr(self, name), name, 1)


class Progress(NamedTuple):
    """After an update: the steps so far, and the returns of the episodes that ended since the update before."""

    steps: int
    returns: list[float]


def train_ppo(
    policy: EntityPolicy,
    envs: VectorEnv[Any, Any, Any],
    steps: int = 200_000,
    *,
    settings: PPOSettings | None = None,
    seed: int | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> list[Progress]:
    """Train `policy` in place for at least `steps` steps of all `envs` together. Returns each update's `Progress`.

    `envs` is reset first, and may have any autoreset mode. A vector env of a `MultiPlayerEnv` has a slot for each
    player, so the policy plays against itself. `progress` is called after each update.
    """
    settings, rng = settings or PPOSettings(), np.random.default_rng(seed)
    rollouts, optimizer = Rollouts(policy, envs, rng), Optimizer(policy, settings.learning_rate)
    update_steps = settings.rollout_steps * envs.num_envs
    updates, history = -(-check_count(steps, "steps", 2**62) // update_steps), list[Progress]()
    for update in range(updates):
        share_left = 1 - update / updates
        novelty = settings.novelty_weight * float(policy.value_scale) * max(2 * share_left - 1, 0)
        experience, returns = rollouts.play(settings.rollout_steps, settings.gamma, settings.gae_lambda, novelty)
        if size := len(experience.targets):
            policy.rescale_value(_value_scale(policy, experience))
            for _ in range(settings.epochs):
                for chosen in np.array_split(rng.permutation(size), -(-size // settings.minibatch_size)):
                    optimizer.step(_loss(policy, tree.take(experience, chosen), settings, share_left), share_left)
            policy.update_statistics(experience.observations)  # not earlier, as it changes the probabilities
        history.append(Progress((update + 1) * update_steps, returns))
        if progress:
            progress(history[-1])
    return history


def _value_scale(policy: EntityPolicy, experience: Experience) -> float:
    """A moving average of the targets' root mean square, so that the settings suit rewards of any scale."""
    size = float(np.sqrt(np.mean(experience.targets**2)))
    return max(0.9 * float(policy.value_scale) + 0.1 * size, 1e-6)


def _loss(policy: EntityPolicy, minibatch: Experience, settings: PPOSettings, share_left: float) -> Tensor:
    out = policy(minibatch.observations, minibatch.actions)
    device, dtype = out.value.device, out.value.dtype
    centered = minibatch.advantages - minibatch.advantages.mean()
    advantages = minibatch.acted * centered / (centered.std() + 1e-8)
    # Each actor's ratio is clipped apart. That of a whole step would leave the range at once if there are many.
    gain, entries = settings.entropy_weight * share_left * out.entropy.sum(), 0
    for name, scores in out.by_actor.items():
        ratio = (scores.log_prob - to_tensor(minibatch.log_probs[name].values, device)).exp()
        advantage = to_tensor(advantages[owners_of(scores.offsets)].astype(np.float32), device)
        gain = (
            gain + torch.minimum(ratio * advantage, ratio.clamp(1 - settings.clip, 1 + settings.clip) * advantage).sum()
        )
        entries += len(ratio)
    error = (out.value - torch.tensor(minibatch.targets, dtype=dtype, device=device)) / policy.value_scale
    loss: Tensor = settings.value_weight * error.square().mean() - gain / max(entries, 1)
    return loss
