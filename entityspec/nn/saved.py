"""A network or its checkpoint as a policy for `collect`, `check_env`, `OnePlayer`, PPO and the command line."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from entityspec import tree
from entityspec.encoding.encoder import Batch, Observation
from entityspec.encoding.ragged import Ragged
from entityspec.env import BatchEnv
from entityspec.env.makers import Env, entity_spec_of
from entityspec.env.slot_policies import SlotPolicy, WithExtras, of_slots
from entityspec.errors import SpecError
from entityspec.nn.distributions import MaskedChoice
from entityspec.nn.packed import to_array
from entityspec.nn.policy import EntityPolicy, PolicyOutput
from entityspec.spec.arrays import Array
from entityspec.spec.spec import Spec


class SavedPolicy:
    """Plays the checkpoint in the folder `path`, or an `EntityPolicy`, under the spec of the env that it is given.

    Wherever a policy is taken, a folder or an `EntityPolicy` stands for this with its defaults. `deterministic` takes
    the likeliest actions. A recording gets the extras "value" and "probabilities", which has for each `Choice` and
    `Select` an array of (actors, choices), or (choices,) for a global action.
    """

    def __init__(self, path: str | os.PathLike[str] | EntityPolicy, *, deterministic: bool = False) -> None:
        self.__name__ = "EntityPolicy" if isinstance(path, EntityPolicy) else os.fspath(path)  # recordings note it
        self._saved = self._playing = path if isinstance(path, EntityPolicy) else EntityPolicy.load(path)
        self.deterministic = deterministic

    def __call__(self, observation: Observation, env: Env | BatchEnv, rng: np.random.Generator) -> WithExtras:
        """The action for an observation, with its extras. A `BatchEnv` gets batches of both."""
        if self._saved.memory:
            raise SpecError(
                f"{self.__name__} has a memory (call for_episode(env, rng) as each episode starts, and then its result)"
            )
        return self.for_episode(env, rng)(observation)

    def for_episode(self, env: Env | BatchEnv, rng: np.random.Generator) -> Callable[[Observation], WithExtras]:
        """A function of the observation for one episode of one player, with a memory of its own."""
        policy, state = self._policy_for(entity_spec_of(env, f"give {self.__name__} an EntityEnv to play")), None

        def act(observation: Observation) -> WithExtras:
            nonlocal state
            with torch.no_grad():
                out = policy(observation, state=state, deterministic=self.deterministic, rng=rng)
            state = out.state
            return WithExtras(out.actions, _extras(policy.spec, out))

        return act

    def for_slots(self, spec: Spec, size: int, rng: np.random.Generator, extras: bool = False) -> SlotPolicy:
        """What plays any of the `size` slots of a vector env in one batch, with a memory for each."""
        return _Slots(self._policy_for(spec), size, self.deterministic, rng, extras)

    def _policy_for(self, spec: Spec) -> EntityPolicy:
        if spec is not self._playing.spec and spec != self._playing.spec:
            self._playing = self._saved.for_spec(spec)
        return self._playing


class _Slots:
    def __init__(
        self, policy: EntityPolicy, size: int, deterministic: bool, rng: np.random.Generator, extras: bool
    ) -> None:
        self.policy, self.size, self.deterministic, self.rng, self.extras = policy, size, deterministic, rng, extras
        self._states = np.zeros((size, policy.memory), np.float32)

    @torch.no_grad()
    def act(self, observations: Batch, slots: Array) -> WithExtras:
        shown, state = of_slots(observations, slots, self.size), self._states[slots] if self.policy.memory else None
        out = self.policy(shown, state=state, deterministic=self.deterministic, rng=self.rng)
        if out.state is not None:
            self._states[slots] = to_array(out.state)
        return WithExtras(out.actions, _extras(self.policy.spec, out) if self.extras else None)

    def forget(self, slots: Array) -> None:
        self._states[slots] = 0


def _extras(spec: Spec, out: PolicyOutput) -> dict[str, Any]:
    probabilities: dict[str, Array | Ragged] = {}
    for name, scores in out.by_actor.items():
        if isinstance(scores.distribution, MaskedChoice):
            odds = scores.distribution.probabilities()
            probabilities[name] = Ragged(odds, scores.offsets) if spec.actions[name].actors else odds
    return {
        "probabilities": probabilities if out.value.ndim else tree.take(probabilities, 0),
        "value": out.value.tolist(),
    }
