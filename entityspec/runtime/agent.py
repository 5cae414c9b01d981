"""`Agent`: an exported policy that plays."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from entityspec.encoding.encoder import Observation
from entityspec.encoding.forms import unpadded
from entityspec.encoding.inputs import Traced
from entityspec.encoding.structure import Structure
from entityspec.env.actions import ActionReader, Actions, ids_of
from entityspec.env.context import ActionContext
from entityspec.env.decisions import Decisions
from entityspec.errors import ActionError, EncodeError, SpecError, show
from entityspec.observer import Observer
from entityspec.runtime.graph import read_graph
from entityspec.spec.arrays import Array
from entityspec.spec.spec import Spec, check_spec_argument

if TYPE_CHECKING:
    from entityspec.env import BatchEnv
    from entityspec.env.makers import Env
    from entityspec.env.slot_policies import SlotPolicy


class Agent:
    """Plays the policy that `EntityPolicy.export` wrote into the folder `path`. Its actions are always legal.

    `deterministic` takes the likeliest actions. Otherwise they are sampled, and `seed` makes that repeatable. With the
    game's own `spec`, which must equal the exported one, labels are the members of its Enums and not their names.

    One agent has one memory, so each player needs its own: `copy.copy(agent)` shares the network and the generator.
    Loading runs no code from the folder. Raises `SpecError` if it is damaged, or of a newer format.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        deterministic: bool = False,
        seed: int | np.random.Generator | None = None,
        spec: Spec | None = None,
    ) -> None:
        self.__name__ = os.fspath(path)  # recordings note it
        self._graph = read_graph(Path(path).expanduser())
        self.spec, self.observer, self.deterministic = self._graph.spec, self._graph.observer, deterministic
        if spec is not None:
            self._require(spec)
            self.spec, self.observer = spec, self.observer and Observer(spec, self.observer.sources)
        layout = self.spec.layout
        self._encoder, self._structure, self._reader = self.spec.compile(), Structure(layout), ActionReader(layout)
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Clear the memory. Call it as each game starts."""
        self._memory: list[Array] = []

    def decide(self, state: object, *, raw: bool = False) -> Decisions:
        """What an env's `act` would get: labels and the game's own ids, for the actors whose action applies.

        `state` is a raw observation, or the game's own state if the policy was exported with an `Observer`. With
        `raw`, it is a raw observation in any case. Raises `EncodeError` if it does not fit the spec, and `ActionError`
        if an actor must pick a target and has none. The memory then stays as it was.
        """
        if self.observer is not None and not raw and type(state) is not Traced:
            state = self.observer(state)
        observation = self._encoder.encode(state)  # type: ignore[arg-type]
        actions, memory = self._run(observation)
        context = ActionContext(self.spec.layout, observation)
        decisions, _ = self._reader.read(actions, context, 0, ids_of(state), True)
        self._memory = memory
        return decisions

    def __call__(self, observation: Observation | Array) -> Actions | Array:
        """What `step` takes, for one encoded observation. A padded or flat one gets the actions of `PadEntities`."""
        observation, is_fixed = unpadded(self.spec, observation)
        arrays, _, size = self._structure.conform(observation)
        if size is not None:
            raise EncodeError(
                f"this is a batch of {size}: expected one observation (give each env a copy of the agent)"
            )
        (actions, memory), context = self._run(arrays), ActionContext(self.spec.layout, arrays)
        if not self._are_legal(actions, context):
            self._encoder.validate(arrays)  # which names a value that `encode` cannot have given, such as NaN
            raise ActionError(f"{self.__name__} gave {show(actions)}, which is not legal (export it again)")
        self._memory = memory
        if is_fixed:
            from entityspec.env.fixed_actions import FixedActions  # it loads Gymnasium, as a padded env does anyway

            return FixedActions(self.spec).pad(actions, context)  # type: ignore[no-any-return]
        return actions

    def _run(self, observation: Observation) -> tuple[Actions, list[Array]]:
        feed = self._graph.feed(observation, None if self.deterministic else self._rng, self._memory)
        outputs, actions = self._graph.run(feed), {}
        for name, action in self.spec.layout.actions.items():
            actions[name] = outputs.pop(0) if action.actors else outputs.pop(0)[0]
        return actions, outputs

    def _are_legal(self, actions: Actions, context: ActionContext) -> bool:
        """An actor that has no choice at all may hold any value."""
        for name, action in self.spec.layout.actions.items():
            if action.is_restricted:
                for row, is_allowed in enumerate(context.allows(action, 0, actions[name].ravel().tolist())):
                    if not is_allowed and context.has_choice(action, 0, row):
                        return False
            elif not action.is_discrete and np.count_nonzero(np.isnan(actions[name])):
                return False
        return True

    def for_episode(self, env: Env | BatchEnv, rng: np.random.Generator) -> Agent:
        """A copy with an empty memory that draws from `rng`, as `collect` and `OnePlayer` make for each episode."""
        from entityspec.env.makers import entity_spec_of  # it loads Gymnasium

        self._require(entity_spec_of(env, f"give {self.__name__} an EntityEnv to play"))
        return self._fresh(rng)

    def for_slots(self, spec: Spec, size: int, rng: np.random.Generator, extras: bool = False) -> SlotPolicy:
        """What plays the slots of a vector env, one after the other, with a memory for each."""
        from entityspec.env.slot_policies import SlotBySlot  # it loads Gymnasium

        self._require(spec)
        return SlotBySlot(spec, lambda slot, seed: self._fresh(np.random.default_rng(seed)), rng)

    def _fresh(self, rng: np.random.Generator) -> Agent:
        agent = copy.copy(self)
        agent._rng, agent._memory = rng, []
        return agent

    def _require(self, spec: Spec) -> None:
        check_spec_argument(spec)
        if spec is not self.spec and spec != self.spec:
            ours, theirs = (str(each).splitlines() for each in (self.spec, spec))
            changes = [f"has {line.strip()!r}" for line in theirs if line not in ours]
            changes += [f"lacks {line.strip()!r}" for line in ours if line not in theirs]
            raise SpecError(
                f"{self.__name__} was exported for another spec: this one {[*changes, 'differs in a detail'][0]} "
                "(export policy.for_spec(spec), or give entityspec export-policy the env with --env and -o)"
            )

    def __repr__(self) -> str:
        return f"Agent({self.__name__!r}, deterministic={self.deterministic})"
