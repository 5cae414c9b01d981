"""`record`, which gives any env the recorder for its kind."""

import os
import pkgutil
from collections.abc import Callable
from typing import Any, TypeAlias, Unpack, overload

import gymnasium
from gymnasium.vector import AutoresetMode, VectorEnv

from entityspec.env import MultiPlayerEnv
from entityspec.recording.recorders.multi_player_recorder import MultiPlayerRecorder
from entityspec.recording.recorders.opening import recorder_name
from entityspec.recording.recorders.recorder import Recorder, Shown
from entityspec.recording.recorders.vector_recorder import VectorRecorder
from entityspec.recording.writing.options import RecordOptions

_Path = str | os.PathLike[str]
_Recorder: TypeAlias = Any  # of the kind of the env
_RECORDERS: dict[str, Any] = {each.__name__: each for each in (Recorder, MultiPlayerRecorder, VectorRecorder)}


@overload
def record(env: MultiPlayerEnv, path: _Path, **options: Unpack[RecordOptions]) -> MultiPlayerRecorder: ...
@overload
def record(env: gymnasium.Env[Shown, Any], path: _Path, **options: Unpack[RecordOptions]) -> Recorder[Shown]: ...
@overload
def record(
    env: VectorEnv[Shown, Any, Any],
    path: _Path,
    *,
    autoreset_mode: AutoresetMode | str | None = None,
    **options: Unpack[RecordOptions],
) -> VectorRecorder[Shown]: ...
@overload
def record(
    env: object, path: _Path, *, group: Callable[[Any], str] | None = None, **options: Unpack[RecordOptions]
) -> Any: ...
def record(env: object, path: _Path, **options: object) -> _Recorder:
    """Wrap an env so that each of its episodes is added to the dataset in the folder `path`.

    `env` is a Gymnasium env or vector env, a game for several players, or a PettingZoo parallel or AEC env. The
    result is an env of the same kind, whose `step` also takes `extras`. Closing it closes the env, and its `finish`
    ends only the recording. A recorded step is one decision of one player.

    `options` are those of `RecordOptions`. A vector env that does not state its `autoreset_mode` needs that too, and
    for a PettingZoo env `group` names the folder of each agent. Raises `RecordingError` for any other kind of env.

    >>> import gymnasium
    >>> with record(gymnasium.make("CartPole-v1", max_episode_steps=1), "runs/one") as env:
    ...     _ = env.reset(seed=0), env.step(0)
    >>> open_dataset("runs/one")[0]
    <Episode of 1 steps, truncated>
    """
    name = recorder_name(env)
    recorder = _RECORDERS.get(name) or pkgutil.resolve_name(f"entityspec.interop.pettingzoo:{name}")  # a later layer
    return recorder(env, path, **options)
