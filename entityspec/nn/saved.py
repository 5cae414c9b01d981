"""A checkpoint as a policy for `collect`, `check_env`, `OnePlayer` and the command line."""

import os

import numpy as np
import torch

from entityspec import tree
from entityspec.encoding.encoder import Observation
from entityspec.encoding.ragged import Ragged
from entityspec.env import BatchEnv
from entityspec.env.makers import Env
from entityspec.env.policies import WithExtras
from entityspec.errors import SpecError
from entityspec.nn.distributions import MaskedChoice
from entityspec.nn.policy import EntityPolicy
from entityspec.spec.arrays import Array


class SavedPolicy:
    """Plays the checkpoint in the folder `path`, under the spec of the env that it is given.

    A recording gets the extras "value" and "probabilities", which has for each `Choice` and `Select` an array
    of (actors, choices), or (choices,) for a global action. `deterministic` takes the likeliest actions.
    """

    def __init__(self, path: str | os.PathLike[str], *, deterministic: bool = False) -> None:
        self.__name__, self.deterministic = os.fspath(path), deterministic  # recordings note the name
        self._saved = self._playing = EntityPolicy.load(path)

    @torch.no_grad()
    def __call__(self, observation: Observation, env: Env | BatchEnv, rng: np.random.Generator) -> WithExtras:
        """The action for an observation, with its extras. A `BatchEnv` gets batches of both."""
        out = self._policy_for(env)(observation, deterministic=self.deterministic, rng=rng)
        probabilities: dict[str, Array | Ragged] = {}
        for name, scores in out.by_actor.items():
            if isinstance(scores.distribution, MaskedChoice):
                odds = scores.distribution.probabilities()
                probabilities[name] = Ragged(odds, scores.offsets) if self._playing.spec.actions[name].actors else odds
        if out.value.ndim:
            return WithExtras(out.actions, {"probabilities": probabilities, "value": out.value.tolist()})
        return WithExtras(out.actions, {"probabilities": tree.take(probabilities, 0), "value": out.value.item()})

    def _policy_for(self, env: Env | BatchEnv) -> EntityPolicy:
        if not (isinstance(env, BatchEnv) or env.has_wrapper_attr("entity_spec")):
            raise SpecError(f"{env.unwrapped} has no spec, so {self.__name__} cannot play it (give an EntityEnv)")
        spec = env.entity_spec if isinstance(env, BatchEnv) else env.get_wrapper_attr("entity_spec")
        if spec is not self._playing.spec and spec != self._playing.spec:
            self._playing = self._saved.for_spec(spec)
        return self._playing
