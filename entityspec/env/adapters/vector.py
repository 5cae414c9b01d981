"""The record of a call of any Gymnasium vector env."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from entityspec import tree
from entityspec.env.adapters.layers import Adapter
from entityspec.env.adapters.sub_envs import SubEnvs, is_identical, restored
from entityspec.env.entity_env import Options
from entityspec.env.infos import FINAL_KEYS, merge_infos, split_infos
from entityspec.env.record import BatchRecord, SeparateStates, States, row_keys
from entityspec.env.vector.autoreset import Autoreset
from entityspec.errors import EncodeError
from entityspec.spec.arrays import Array, as_array


class VectorAdapter(Adapter):
    """Call `reset` and `step` in place of the env's. Each returns the env's own result, and then its record.

    The record's batches are as the outermost wrapper shows them, and may be lists of single observations. `mode` is
    for an env that states none. Without `exact_infos`, an info may have the types that stacking gave it.
    """

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        ids: bool | None = None,
        mode: AutoresetMode | str | None = None,
        exact_infos: bool = True,
    ) -> None:
        super().__init__(env, ids)
        inner, self.size = env.unwrapped, env.num_envs
        mode = mode or getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.autoreset = Autoreset(self.game.autoreset_mode if self.game else mode, self.size)
        players = getattr(inner, "players", None)
        self.players = players if isinstance(players, tuple) else None  # an outside env may mean something else by it
        self.is_direct = env is self.game and self.is_plain
        self._exact_infos = exact_infos
        self._everyone, self._numbers = np.ones(self.size, bool), np.arange(self.size)
        self._sub_envs = SubEnvs(inner, self.autoreset.is_immediate, exact_infos)
        self._latest: Any = None  # observations, where there is no better sign of what a reset did

    def reset(self, seed: Any, options: Options | None) -> tuple[Any, BatchRecord]:
        mask = (options or {}).get("reset_mask")
        asked = np.ones(self.size, bool) if mask is None else np.array(as_array(mask), bool)
        observations, infos = result = self._call(partial(self.env.reset, seed=seed, options=options))
        states, nobody = self._states(observations, infos), np.zeros(self.size, bool)
        if self.game:
            return result, self.game.last_record._replace(states=states, context=None)
        self.autoreset.follow_reset(asked)
        # Unless the others were left alone, they may have been reset too, so each starts anew from what it shows.
        began = asked if asked.all() or self._left_alone(~asked, observations) else ~nobody
        self._keep(observations)
        numbers, acting = (np.zeros(self.size), np.ones(self.size)), ~self.autoreset.waiting
        return result, BatchRecord(states, None, *numbers, nobody, nobody, nobody, began, nobody, acting)

    def step(self, actions: object) -> tuple[Any, BatchRecord]:
        observations, rewards, terminated, truncated, infos = result = self._call(partial(self.env.step, actions))
        own, states = self.game and self.game.last_record, self._states(observations, infos)
        if self.is_direct:
            if (finals := own.finals) is not None:
                batch = self.game.entity_spec.compile().pad(finals.batch) if self.game.padded else finals.batch
                finals = self._with_ids(finals.showing(batch))
            return result, own._replace(states=states, finals=finals, context=None)
        rewards = as_array(rewards)
        terminated, truncated = as_array(terminated).astype(bool), as_array(truncated).astype(bool)
        ended, discounts = terminated | truncated, (~terminated).astype(np.float64)
        if own:
            moved, began, acted, acting = own.moved, own.began, own.acted, own.acting
            if own.discounts.shape == rewards.shape:  # its own, except where a wrapper has overruled its ending
                discounts = np.where(own.terminated == terminated, own.discounts.T, ~terminated).T
            elif rewards.ndim == 1:  # a wrapper has made one reward of several
                discounts *= own.discounts.reshape(self.size, -1).max(1) + own.terminated
        else:
            moved, began = self.autoreset.follow_step(ended)
            acted, acting = moved, ~self.autoreset.waiting
        restarted = (ended & began & moved).nonzero()[0]
        finals = self._finals(infos, restarted, own and own.finals) if len(restarted) else None
        self._keep(observations)
        parts = own.entity_rewards if own and self.keeps_rows else None
        outcome, turns = (rewards, discounts, terminated, truncated), (moved, began, acted, acting)
        return result, BatchRecord(states, finals, *outcome, *turns, None, parts)

    def _call(self, call: partial[Any]) -> Any:
        if self.game:
            return call()
        # Should the call fail, nobody knows which envs wait for a reset, so the next step must count as no move.
        waiting, self.autoreset.waiting = self.autoreset.waiting, self._everyone
        with self._sub_envs.watching():
            result = call()
        self.autoreset.waiting = waiting
        return result

    def lose_track(self) -> None:
        """Say that the result of the latest call may not have been followed to its end."""
        self.autoreset.waiting = self._everyone

    def _left_alone(self, others: Array, observations: Any) -> bool:
        """Whether a reset spared the envs outside its mask. Many vector envs ignore the mask."""
        if (spared := self._sub_envs.spared()) is not None:
            return bool(spared[others].all())
        return self._latest is not None and is_identical(*(tree.take(x, others) for x in (self._latest, observations)))

    def _keep(self, observations: Any) -> None:
        if self.autoreset.is_manual and not (self.game or self._sub_envs.shows_resets):  # only then must a mask hold
            self._latest = tree.copy(observations)

    def _states(self, observations: Any, infos: Any) -> States:
        own: States | None = self.game and self.game.last_record.states
        if own and self._encoder and self._doubted is not None and (own.ids or self.is_rewarded):
            rows = [own.batch[key].values.tobytes() for key in row_keys(self.game.entity_spec.layout)]
            if self._rows_shown(observations) != rows:
                self._drop_ids()
        if own and self.is_direct:
            return self._with_ids(own.showing(observations))
        if self.autoreset.is_immediate:
            infos = _without_finals(infos) if isinstance(infos, Mapping) else [*map(_without_finals, infos)]
        return self._joined(self._numbers, observations, infos, own, self._sub_envs.infos)

    def _finals(self, infos: Any, numbers: Array, own: States | None) -> States:
        if not (own and own.are_columns and isinstance(infos, Mapping) and infos.keys() >= set(FINAL_KEYS)):
            infos = split_infos(infos, self.size)
            if missing := [number for number in numbers.tolist() if "final_obs" not in infos[number]]:
                raise EncodeError(f"env {missing[0]} ended with no final_obs in its info (check autoreset_mode)")
            observations = [self._sub_envs.unspoilt(number, infos[number]["final_obs"]) for number in numbers.tolist()]
            infos = [infos[number].get("final_info") for number in numbers.tolist()]
        else:
            observations, infos = list(infos["final_obs"][numbers]), tree.take(infos["final_info"], numbers)
        own = own if own and np.array_equal(own.numbers, numbers) else None
        return self._joined(numbers, observations, infos, own, self._sub_envs.final_infos)

    def _joined(self, numbers: Array, batch: Any, infos: Any, own: States | None, seen: dict[int, Any]) -> States:
        """The states that wrappers show, with each env's own ids, and its own info wherever they left that alone."""
        size, ids = len(numbers), own if own and self._encoder else None
        if self._exact_infos and own and not (own.are_columns and isinstance(infos, dict)):
            # Merged anew, as a wrapper may have edited the columns in place.
            stacked = own.infos if own.are_columns else merge_infos(own.each_info, np.arange(size), size)
            infos = [*map(restored, split_infos(infos, size), split_infos(stacked, size), own.each_info)]
        elif any(seen.values()):
            stacked_each, each = self._sub_envs.stacked(seen), zip(split_infos(infos, size), numbers, strict=True)
            infos = [restored(info, stacked_each[number], seen.get(number)) for info, number in each]
        elif isinstance(infos, dict):
            return States(numbers, batch, infos, ids.ids if ids else {}, own.infos if own else None)
        return SeparateStates(numbers, batch, split_infos(infos, size), ids.each_ids if ids else [{}] * size)

    def _with_ids(self, states: States) -> States:
        if self._encoder is None:
            states.ids, states.each_ids = {}, [{}] * len(states.numbers)
        return states


def _without_finals(info: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: info[key] for key in info if key not in FINAL_KEYS}
