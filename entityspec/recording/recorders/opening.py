"""Opening the writer for a Gymnasium env, with its spaces and its spec."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from entityspec.env.adapters.layers import Adapter, is_known
from entityspec.env.multi_player import players_of
from entityspec.env.turns import GAME_STEPS
from entityspec.errors import RecordingError, show
from entityspec.recording.format.description import form_of, spec_of_changed
from entityspec.recording.format.env_specs import PADDING
from entityspec.recording.writing.options import RecordOptions, check_options
from entityspec.recording.writing.writer import Writer

PLAYERS = "game_players"  # in the writer's metadata

_VECTOR_KEYWORDS = {
    "num_envs",
    "vectorization_mode",
    "vector_kwargs",
    "wrappers",
    "autoreset_mode",
    "workers",
    "padded",
}


def recorder_name(env: object) -> str:
    """The class that records this kind of env. Raises `RecordingError` if there is none."""
    if isinstance(env, gymnasium.vector.VectorEnv):
        return "VectorRecorder"
    if isinstance(env, gymnasium.Env):
        return "MultiPlayerRecorder" if players_of(env) else "Recorder"
    bases = {base.__name__ for base in type(env).__mro__}  # by name, as those packages may not be installed
    if bases & {"AECEnv", "ParallelEnv"}:
        return "AECRecorder" if "AECEnv" in bases else "ParallelRecorder"
    remedy = "a Writer stores episodes from anywhere else"
    if "VecEnv" in bases:
        remedy = (
            "for a Stable-Baselines3 VecEnv, record each of its envs into the one folder: "
            "make_vec_env(env_id, n_envs, wrapper_class=lambda env: es.record(env, path))"
        )
    raise RecordingError(f"{show(env)} is no Gymnasium or PettingZoo env ({remedy})")


def check_arguments(recorder: str, env: object, options: RecordOptions) -> None:
    """Refuse an unknown option, and an env of another kind than the class `recorder` takes."""
    check_options(options, RecordOptions)
    if (right := recorder_name(env)) != recorder:
        raise RecordingError(f"{show(env)} takes a {right}, not a {recorder} (use es.record, which takes any env)")


def open_writer(
    adapter: Adapter,
    path: str | os.PathLike[str],
    spaces: Sequence[Space[Any]],
    players: Sequence[object] | None,
    given: RecordOptions,
) -> Writer:
    """`spaces` are those of the observations and the actions of one env, or of one of the `players`."""
    options: dict[str, Any] = {"env_spec": True, **given}
    changed = options.get("observation_space"), options.get("action_space")
    for name, own, other in zip(("observation_space", "action_space"), spaces, changed, strict=True):
        options[name] = own if other is None else other
    if options.get("entity_spec") is None and (spec := spec_of_changed(adapter.spec, *changed)):
        options["entity_spec"] = spec if form_of(spec, options["observation_space"]) else None
    if options.get("entity_spec") is None:
        adapter.leave_out_ids()
    elif options["entity_spec"].rewarded and not adapter.game:
        remedy = "record an EntityVectorEnv in place of Gymnasium's, or each env by itself"
        warnings.warn(f"entity rewards are not recorded, as this env does not hand them on ({remedy})", stacklevel=4)
    if options["env_spec"] is True:
        options["env_spec"] = _spec_of(adapter.layers) or False
    options["env_id"] = options.get("env_id") or getattr(adapter.layers[-1].spec, "id", None)
    if players or getattr(adapter.game, "can_sit_out", False):
        lineup = {PLAYERS: list(players)} if players else {}
        options["metadata"] = {**lineup, GAME_STEPS: True, **(options.get("metadata") or {})}
    return Writer(path, **options)


def _spec_of(layers: list[Any]) -> EnvSpec | None:
    """The spec of a single env like this one, with its wrappers."""
    inner = layers[-1]
    if not isinstance(inner, gymnasium.vector.VectorEnv):
        return layers[0].spec  # type: ignore[no-any-return]
    if isinstance(inner, gymnasium.vector.SyncVectorEnv):
        spec = inner.envs[0].spec
    elif (spec := inner.spec) is not None:  # `make_vec` adds its own keywords to those of the env
        keywords = {name: value for name, value in spec.kwargs.items() if name not in _VECTOR_KEYWORDS}
        unknown = (WrapperSpec("wrappers", "", None),) if spec.kwargs.get("wrappers") else ()
        limit = keywords.pop("max_episode_steps", spec.max_episode_steps)
        padding = (PADDING,) if getattr(inner, "padded", False) else ()
        added = (*spec.additional_wrappers, *unknown, *padding)
        spec = replace(spec, kwargs=keywords, max_episode_steps=limit, additional_wrappers=added)
    # A vector wrapper has no single counterpart that Gymnasium knows of, so only its name is kept.
    outer = [WrapperSpec(type(layer).__name__, "", None) for layer in reversed(layers[:-1]) if not is_known(layer)]
    return spec and replace(spec, additional_wrappers=(*spec.additional_wrappers, *outer))
