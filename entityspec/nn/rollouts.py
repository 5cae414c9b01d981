"""Playing a vector env with a policy, and working out how good each step was."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv

from entityspec import tree
from entityspec.encoding.encoder import Batch
from entityspec.encoding.forms import as_batch
from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import Actions
from entityspec.env.policies import SEEDS
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.errors import SpecError, show
from entityspec.nn.observed import Observed
from entityspec.nn.packed import pack_ragged, to_array
from entityspec.nn.policy import EntityPolicy
from entityspec.spec.arrays import Array

_CELLS = 8  # along each axis of the field, for counting visits


class Experience(NamedTuple):
    """A batch of steps. `log_probs` has an entry for each actor, and `targets` are what the value should be."""

    observations: Batch
    actions: Actions
    log_probs: dict[str, Ragged]
    advantages: Array
    targets: Array
    acted: Array  # false where a player sat out, so that its actions had no effect


class _Step(NamedTuple):
    """One step of all envs."""

    observations: Batch
    actions: Actions
    log_probs: dict[str, Ragged]
    values: Array
    rewards: Array
    discounts: Array  # the game's own, and 0 at a termination
    final_values: Array  # of the last observation, where the episode was truncated
    ended: Array
    is_real: Array  # false where the env only reset
    acted: Array


class Rollouts:
    """Resets `envs`, and then keeps them going from one call of `play` to the next."""

    def __init__(self, policy: EntityPolicy, envs: VectorEnv[Any, Any, Any], rng: np.random.Generator) -> None:
        if not isinstance(core := getattr(envs, "unwrapped", None), BaseVectorEnv):
            raise SpecError(f"envs = {show(envs)}: expected an EntityVectorEnv or a BatchEnv (use gymnasium.make_vec)")
        if getattr(envs, "entity_spec", core.entity_spec) != policy.spec:
            raise SpecError("the envs have another spec than the policy (train policy.for_spec(envs.entity_spec))")
        self.policy, self.envs, self.core, self.rng = policy, envs, core, rng
        self._observations = envs.reset(seed=int(rng.integers(SEEDS - envs.num_envs)))[0]
        self._returns, self._is_real = np.zeros(envs.num_envs), np.ones(envs.num_envs, bool)
        policy.update_statistics(self._observations)

    @torch.no_grad()
    def play(self, steps: int, gamma: float, gae_lambda: float, novelty: float = 0) -> tuple[Experience, list[float]]:
        """Step each env `steps` times. Returns the experience, and the returns of the episodes that ended.

        Steps that only reset an env are left out. Advantages and targets count a bonus of `novelty` times `_rarity`.
        """
        returns: list[float] = []
        played = [self._step(returns) for _ in range(steps)]
        whole = tree.concatenate(played)
        bonuses = novelty * _rarity(self.policy, whole.observations).reshape(steps, -1)
        advantages = np.zeros((steps + 1, self.envs.num_envs))
        next_values = to_array(self.policy.value(self._observations))
        for time, step in reversed(list(enumerate(played))):  # generalised advantage estimation
            future = np.where(step.ended, step.final_values, next_values + gae_lambda * advantages[time + 1])
            advantages[time] = step.rewards + bonuses[time] + gamma * step.discounts * future - step.values
            next_values = step.values
        flat = advantages[:-1].ravel()
        targets = flat + whole.values
        experience = Experience(whole.observations, whole.actions, whole.log_probs, flat, targets, whole.acted)
        return experience if whole.is_real.all() else tree.take(experience, whole.is_real), returns

    def _step(self, returns: list[float]) -> _Step:
        observed, is_real = Observed(self.policy.spec, self._observations, self.core.padded), self._is_real
        out = self.policy(observed.batch, rng=self.rng)
        chosen, acted = dict(out.actions), ~self.core._not_acting()
        actions = observed.as_actions({name: getattr(each, "values", each) for name, each in chosen.items()})
        self._observations, rewards, terminated, truncated, info = self.envs.step(actions)
        if rewards.ndim > 1:
            raise SpecError(f"each reward has shape {rewards.shape[1:]}: PPO needs one number (sum them in a wrapper)")
        assert self.core.last_time_step
        discounts, ended = np.where(terminated, 0, self.core.last_time_step.discount), terminated | truncated
        final_values = self._final_values(truncated > terminated, info)
        self._returns += rewards * is_real
        returns += self._returns[ended].tolist()
        self._returns[ended] = 0
        if self.core.autoreset_mode == AutoresetMode.NEXT_STEP:
            self._is_real = ~ended
        elif self.core.autoreset_mode == AutoresetMode.DISABLED and ended.any():
            self._observations = self.envs.reset(options={"reset_mask": ended})[0]
        log_probs = {
            name: Ragged.unchecked(to_array(each.log_prob), each.offsets) for name, each in out.by_actor.items()
        }
        outcome = rewards.astype(float), discounts, final_values, ended, is_real, acted
        return _Step(observed.batch, chosen, log_probs, to_array(out.value), *outcome)

    def _final_values(self, cut_short: Array, info: Mapping[str, Any]) -> Array:
        """An episode that was cut short would have gone on, so its last observation is still worth its value."""
        values = np.zeros(len(cut_short))
        if cut_short.any():
            if self.core.autoreset_mode == AutoresetMode.SAME_STEP:
                finals = tree.concatenate(as_batch(self.policy.spec, each)[0] for each in info["final_obs"][cut_short])
            else:
                finals = tree.take(self._observations, cut_short)
            values[cut_short] = to_array(self.policy.value(finals))
        return values


def _rarity(policy: EntityPolicy, observations: Batch) -> Array:
    """For each step, minus the logarithm of how many of these steps have the center in its cell, less the mean."""
    batch = pack_ragged(policy.spec, observations, policy.value_scale.device)
    if not (policy.positions and policy.positions.center):
        return np.zeros(batch.size)
    cells = (to_array(policy.positions.centers(batch)) * _CELLS / 2).round()
    _, numbers, visits = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    rarity: Array = -np.log(visits)[numbers.ravel()]
    rarity -= rarity.mean()
    return rarity
