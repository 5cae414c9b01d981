"""What a recording keeps of the env that it came from: its id, plain keywords, wrappers and library versions."""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec, load_env_creator

from entityspec import tree
from entityspec.env.makers import makes_batch_env
from entityspec.errors import RecordingError, show
from entityspec.recording.format.keywords import safe_keywords

PADDING = WrapperSpec("PadEntities", "entityspec.env.wrappers:PadEntities", {})
_SETTINGS = ("id", "entry_point", "max_episode_steps", "reward_threshold", "nondeterministic")
_CHECKS = ("order_enforce", "disable_env_checker")  # the first files lack these, and "named"


def describe_env(spec: EnvSpec, keep: Collection[str] = ()) -> dict[str, Any]:
    """Plain data from which `make_env` makes the env again. "omitted" names the keywords that are not kept.

    `keep` names keywords to keep whatever they hold. A wrapper's may be given as "Wrapper.keyword".
    """
    omitted: list[str] = []
    described = {name: getattr(spec, name) for name in (*_SETTINGS, *_CHECKS)}
    if not isinstance(spec.entry_point, str):
        described["entry_point"] = None
    described["kwargs"] = safe_keywords(spec.kwargs, spec.entry_point or spec.id, keep)
    omitted += [name for name in spec.kwargs if name not in described["kwargs"]]
    described["wrappers"] = [_describe_wrapper(each, keep, omitted) for each in spec.additional_wrappers]
    entry_points = [str(each["entry_point"]) for each in (described, *described["wrappers"])]
    packages = ["gymnasium", "numpy", *(re.split("[.:]", each)[0] for each in entry_points), "mujoco", "entityspec"]
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in packages}
    versions = {name: str(each) for name, each in versions.items() if each}
    return described | {"omitted": omitted, "named": sorted(keep), "versions": versions}


def _describe_wrapper(wrapper: WrapperSpec, keep: Collection[str], omitted: list[str]) -> dict[str, Any]:
    given, prefix = wrapper.kwargs or {}, f"{wrapper.name}."
    is_ours = wrapper.entry_point.startswith("entityspec.")  # whose only text is names from the spec
    kept = safe_keywords(given, wrapper.entry_point, given if is_ours else [name.removeprefix(prefix) for name in keep])
    omitted += [prefix + name for name in given if name not in kept]
    if wrapper.kwargs is None:  # it does not tell Gymnasium its arguments
        omitted.append(f"{wrapper.name}(...)")
    return {"name": wrapper.name, "entry_point": wrapper.entry_point, "kwargs": kept}


def safe_to_share(described: dict[str, Any]) -> dict[str, Any]:
    """The first files kept any keyword that did not look like a secret, so theirs are judged again."""
    if "named" in described:
        return described
    again = describe_env(to_gymnasium(described))
    return again | {"omitted": [*described.get("omitted", ()), *again["omitted"]]}


def agreed(descriptions: Sequence[dict[str, Any] | None]) -> dict[str, Any] | None:
    """The last of those that are given, if they differ in nothing that changes how the env plays."""
    given, ignored = [each for each in descriptions if each is not None], dict.fromkeys(["versions", "named", *_CHECKS])
    if not given or any(tree.difference(each | ignored, given[-1] | ignored) for each in given):
        return None
    return tree.copy(given[-1])


def to_gymnasium(described: Mapping[str, Any]) -> EnvSpec:
    """Gymnasium's spec of the env, without the keywords that were omitted. This imports nothing."""
    try:
        wrappers = tuple(WrapperSpec(**each) for each in described["wrappers"])
        settings = {name: described[name] for name in _SETTINGS}
        registered = gymnasium.registry.get(described["id"], EnvSpec)
        settings |= {name: described.get(name, getattr(registered, name)) for name in _CHECKS}
        return EnvSpec(**settings, kwargs=dict(described["kwargs"]), additional_wrappers=wrappers)
    except (LookupError, TypeError, ValueError, gymnasium.error.Error) as error:
        raise RecordingError(f"the env's spec is malformed: {error!r} (make the env yourself)") from None


def make_env(described: Mapping[str, Any] | None, **keywords: Any) -> gymnasium.Env[Any, Any] | Any:
    """Import and make the recorded env. `keywords` replace its own, and must give those that were omitted."""
    if described is None:
        raise RecordingError("the recording has no single env spec (make the env yourself, or ask one episode)")
    spec = to_gymnasium(tree.copy(described))
    if missing := [name for name in described.get("omitted", ()) if name not in keywords]:
        remedy = "give them to make_env, and name those that are no secret in a recorder's keep_keywords="
        remedy = "make the env yourself" if any(name.endswith("(...)") for name in missing) else remedy
        raise RecordingError(f"the recording lacks {show(missing)}, which may be secret or are not plain ({remedy})")
    for wrapper in spec.additional_wrappers:
        own = [name for name in keywords if name.startswith(f"{wrapper.name}.")]
        wrapper.kwargs = (wrapper.kwargs or {}) | {name.partition(".")[2]: keywords[name] for name in own}
    keywords = {name: value for name, value in keywords.items() if "." not in name}
    # An env that was registered with a function has only its id to go by.
    entry_point = spec.entry_point or gymnasium.spec(spec.id).entry_point
    make: Any = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    if not makes_batch_env(make):
        return gymnasium.make(replace(spec, entry_point=entry_point), **keywords)
    padding: dict[str, Any] = {"padded": True} if PADDING in spec.additional_wrappers else {}
    spec = replace(spec, entry_point=entry_point, vector_entry_point=make, additional_wrappers=())
    return gymnasium.make_vec(spec, **(padding | keywords))
