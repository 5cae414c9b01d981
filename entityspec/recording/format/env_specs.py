"""What a recording keeps of the env that it came from: its id, plain keywords, wrappers and library versions."""

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from entityspec import tree
from entityspec.errors import RecordingError, show
from entityspec.recording.format.credentials import has_credentials
from entityspec.recording.format.values import Unstorable, ValuePacker, unpack

PADDING = WrapperSpec("PadEntities", "entityspec.env.wrappers:PadEntities", {})
_SETTINGS = ("id", "entry_point", "max_episode_steps", "reward_threshold", "nondeterministic")
_MAX_KEYWORD_BYTES = 1 << 20


def describe_env(spec: EnvSpec) -> dict[str, Any]:
    """Plain data from which `make_env` makes the env again. "omitted" names the keywords that are not kept."""
    omitted: list[str] = []
    described = {name: getattr(spec, name) for name in _SETTINGS}
    if not isinstance(spec.entry_point, str):
        described["entry_point"] = None
    described["kwargs"] = _plain_keywords(spec.kwargs, "", omitted)
    described["wrappers"] = [
        {"name": each.name, "entry_point": each.entry_point, "kwargs": _plain_keywords(each.kwargs, each.name, omitted)}
        for each in spec.additional_wrappers
    ]
    entry_points = [str(each["entry_point"]) for each in (described, *described["wrappers"])]
    packages = ["entityspec", "gymnasium", "numpy", *(re.split("[.:]", each)[0] for each in entry_points), "mujoco"]
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in packages}
    return described | {"omitted": omitted, "versions": {name: str(each) for name, each in versions.items() if each}}


def _plain_keywords(keywords: Mapping[str, Any] | None, owner: str, omitted: list[str]) -> dict[str, Any]:
    if keywords is None:  # a wrapper that does not tell Gymnasium its arguments
        omitted.append(f"{owner}(...)")
        return {}
    kept, pack = {}, ValuePacker()
    for name, value in keywords.items():
        with suppress(Unstorable, RecursionError):
            packed = pack(value, name)
            if len(packed) <= _MAX_KEYWORD_BYTES and not has_credentials({name: (plain := unpack(packed))}):
                kept[name] = plain
                continue
        omitted.append(f"{owner}.{name}" if owner else name)
    return kept


def agreed(descriptions: Sequence[dict[str, Any] | None]) -> dict[str, Any] | None:
    """The last of those that are given, if they differ in nothing but library versions."""
    given = [each for each in descriptions if each is not None]
    if not given or any(tree.difference(each | {"versions": None}, given[-1] | {"versions": None}) for each in given):
        return None
    return tree.copy(given[-1])


def to_gymnasium(described: Mapping[str, Any]) -> EnvSpec:
    """Gymnasium's spec of the env, without the keywords that were omitted. This imports nothing."""
    try:
        wrappers = tuple(WrapperSpec(**each) for each in described["wrappers"])
        settings = {name: described[name] for name in _SETTINGS}
        return EnvSpec(**settings, kwargs=dict(described["kwargs"]), additional_wrappers=wrappers)
    except (LookupError, TypeError, ValueError, gymnasium.error.Error) as error:
        raise RecordingError(f"the env's spec is malformed: {error!r} (make the env yourself)") from None


def make_env(described: Mapping[str, Any] | None, **keywords: object) -> gymnasium.Env[Any, Any]:
    """Import and make the recorded env. `keywords` replace its own, and must give those that were omitted."""
    if described is None:
        raise RecordingError("the recording has no single env spec (make the env yourself, or ask one episode)")
    spec = to_gymnasium(described)
    if missing := [name for name in described.get("omitted", ()) if name not in keywords]:
        remedy = "give them to make_env" if all(map(str.isidentifier, missing)) else "make the env yourself"
        raise RecordingError(f"the recording lacks {show(missing)}, which were secret or no plain data ({remedy})")
    if spec.entry_point is None:  # it was registered with a function, so its id is all there is to go by
        spec.entry_point = gymnasium.spec(spec.id).entry_point
    return gymnasium.make(spec, **keywords)  # type: ignore[arg-type]
