"""Driving envs: with a policy, or through ragged batches whatever their wrappers, padding and autoreset mode."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from entityspec import tree
from entityspec.encoding.forms import as_batch
from entityspec.env.actions import Actions
from entityspec.env.adapters.vector import VectorAdapter
from entityspec.env.batch.batch_env import BatchEnv
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import Options
from entityspec.env.fixed_actions import fixed_actions_of
from entityspec.env.makers import Env
from entityspec.env.record import BatchRecord, States
from entityspec.env.slot_policies import WithExtras
from entityspec.env.spaces import action_space
from entityspec.env.vector.vector_env import EntityVectorEnv
from entityspec.errors import SpecError, note_origin, show
from entityspec.spec.spec import Spec


def play(
    env: Any, policy: Callable[[Any], Any], seed: int, name: str, is_over: Callable[..., object], **reset: object
) -> None:
    """Reset any env, and step it until `is_over(action, reward, terminated, truncated)`.

    A policy's extras go to `step`, as a recorder takes them. An error gets a note with the step and this `name`.
    """
    step = 0
    try:
        observation, _ = env.reset(seed=seed, **reset)
        while True:
            step += 1
            chosen = policy(observation)
            arguments = chosen if type(chosen) is WithExtras else (chosen,)
            observation, reward, terminated, truncated, _ = env.step(*arguments)
            if is_over(arguments[0], reward, terminated, truncated):
                return
    except Exception as error:
        note_origin(error, f"{f'step {step}' if step else 'the reset'} of {name}, whose seed is {seed}")
        raise


class Driver:
    """`reset` and `step` return a `BatchRecord` whose batches are ragged, and whose arrays later steps leave alone.

    Where autoreset is disabled, `step` resets the envs that end. A bare env of ours pads nothing and merges no infos.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        if not isinstance(envs, VectorEnv):
            raise SpecError(f"envs = {show(envs)}: expected a vector env of entities (use gymnasium.make_vec)")
        self.envs, self.size = envs, envs.num_envs
        self._adapter = adapter = VectorAdapter(envs, exact_infos=False)
        self.players, self.spec = adapter.players, adapter.spec or _spec_of_sub_envs(envs)
        is_ragged = envs.single_action_space == action_space(self.spec)
        self._fixed = None if is_ragged else fixed_actions_of(self.spec, envs.single_action_space.__eq__)
        if not (is_ragged or self._fixed):
            raise SpecError(f"{show(envs)} does not take the actions of its spec (leave out what changes them)")
        self._context: Any = None

    @property
    def games(self) -> Sequence[Env | None] | BatchEnv:
        """What a policy that reads its game gets: a `BatchEnv`, or each slot's game, or None if it is out of reach."""
        if isinstance(inner := self.envs.unwrapped, BatchEnv):
            return inner
        if not isinstance(inner, EntityVectorEnv) or inner.workers:
            return [None] * self.size
        games = inner.get_attr("unwrapped")
        return [games[number] for number in inner.slot_games]

    def reset(self, seed: int | None = None, options: Options | None = None) -> BatchRecord:
        """Start new episodes."""
        if self._adapter.is_direct:
            return self._adapter.game.reset_ragged(seed, options)  # type: ignore[no-any-return]
        return self._as_ragged(self._adapter.reset(seed, options)[1])

    def step(self, actions: Actions) -> BatchRecord:
        """Move the envs. `actions` has a `Ragged` for each action, or an array for a global one."""
        if self._adapter.is_direct:
            record: BatchRecord = self._adapter.game.step_ragged(actions)
        else:
            given = self._fixed.pad(actions, self._context) if self._fixed else actions
            record = self._as_ragged(self._adapter.step(given)[1])
        if self._adapter.autoreset.is_manual and (ended := record.ended).any():
            last, numbers, after = record.states, ended.nonzero()[0], self.reset(None, {"reset_mask": ended})
            infos, ids = tree.take(last.infos, numbers), tree.take(last.ids, numbers)
            finals = States(numbers, tree.take(last.batch, numbers), infos, ids, infos)
            return record._replace(
                states=after.states, finals=finals, began=after.began, acting=after.acting, context=after.context
            )
        return record

    def _as_ragged(self, record: BatchRecord) -> BatchRecord:
        states, finals = record.states.showing(tree.copy(as_batch(self.spec, record.states.batch)[0])), record.finals
        finals = finals and finals.showing(tree.concatenate(as_batch(self.spec, each)[0] for each in finals.batch))
        self._context, rewards = ActionContext(self.spec.layout, states.batch, self.size), np.array(record.rewards)
        discounts = np.broadcast_to(record.discounts.T, rewards.T.shape).T
        return record._replace(
            states=states, finals=finals, rewards=rewards, discounts=discounts, context=self._context
        )


def _spec_of_sub_envs(envs: VectorEnv[Any, Any, Any]) -> Spec:
    inner: Any = envs.unwrapped
    if hasattr(inner, "call") and all(inner.call("has_wrapper_attr", "entity_spec")):
        return inner.get_attr("entity_spec")[0]  # type: ignore[no-any-return]
    raise SpecError(f"envs = {show(envs)}: expected a vector env of entities (wrap each env in EncodeEntities)")
