"""A dataset's summary, for people."""

from collections.abc import Sequence

from entityspec.cli import terminal
from entityspec.cli.summary import Facts
from entityspec.cli.terminal import number
from entityspec.recording import Dataset
from entityspec.recording.reading.chunks import dotted, json_text

_MOST_LABELS, _MOST_KEYS = 5, 60
_ENV_LABELS = {
    "kwargs": "keywords",
    "max_episode_steps": "time limit",
    "wrappers": "wrappers",
    "omitted": "not kept",
    "versions": "versions",
}


def print_summary(data: Dataset, facts: Facts) -> None:
    endings = ", ".join(f"{facts[name]:,} {name}" for name in ("terminated", "truncated", "incomplete"))
    rows = [
        ("env", facts["env_id"] or "unknown"),
        ("episodes", f"{facts['episodes']:,}: {endings}"),
        ("steps", number(facts["steps"])),
        ("files", f"{facts['files']:,}, {terminal.size(facts['bytes'])}"),
    ]
    rows += terminal.unsealed_rows(facts["unsealed"])
    env_spec = facts["env_spec"] or {}
    rows += [(label, json_text(env_spec[key])) for key, label in _ENV_LABELS.items() if env_spec.get(key)]
    rows += [(name, facts[name]) for name in ("form", "observation_space", "action_space") if facts[name]]
    rows += [("metadata", json_text(facts["metadata"]))] if facts["metadata"] else []
    terminal.table(None, rows)
    if facts["returns"]:
        spreads = [(name, *map(number, facts[name].values())) for name in ("returns", "lengths")]
        _section("Complete episodes", ["", *facts["returns"]], spreads)
    if data.entity_spec:
        terminal.heading("Spec")
        terminal.lines(data.entity_spec)
    entities = facts["entities"].items()
    _section("Entities", ["entity", "rows", "mean", "max_count", "of the cap"], [_entity(*each) for each in entities])
    owners = [(name, entity["features"]) for name, entity in entities] + [("global", facts["globals"])]
    features = [(f"{owner}.{name}", *_feature(each)) for owner, named in owners for name, each in named.items()]
    _section("Features", ["feature", "seen", "declared", "commonest"], features)
    actions = [(name, _seen(each), _commonest(each)) for name, each in facts["actions"].items()]
    _section("Actions", ["action", "seen", "commonest"], actions)
    _section("Other values", ["field", "seen"], [(name, _seen(each)) for name, each in facts["arrays"].items()])
    for name in ("infos", "extras"):
        _section(name.title(), ["key", "present", "share", "types", "seen"], list(map(_key, facts[name][:_MOST_KEYS])))
        if len(facts[name]) > _MOST_KEYS:
            terminal.lines(f" and {terminal.counted(len(facts[name]) - _MOST_KEYS, 'more key')}, which --json lists")


def _section(title: str, header: list[str], rows: Sequence[tuple[str, ...]]) -> None:
    if rows:
        terminal.heading(title)
        terminal.table(header, rows)


def _share(part: float, whole: float) -> str:
    """Never 0% for some, nor 100% for not quite all."""
    share = part / whole
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _entity(name: str, entity: Facts) -> tuple[str, ...]:
    rows, cap = entity["rows"], entity["max_count"]
    used = _share(rows["max"] or 0, cap) if cap else ""
    return name, _seen(rows), number(rows["mean"]), number(cap or "none"), used


def _seen(facts: Facts) -> str:
    parts = [] if facts.get("min") is None else [f"{number(facts['min'])}..{number(facts['max'])}"]
    parts += [f"{facts['used']:,} of {facts['categories']:,}"] if "used" in facts else []
    parts += [f"{facts['nan']:,} NaN"] if "nan" in facts else []
    parts += [f"{facts[name]:,} {name}" for name in ("absent", "ignored") if facts.get(name)]
    return ", ".join(parts)


def _commonest(facts: Facts) -> str:
    if "true" in facts and facts["total"]:
        return f"true ({_share(facts['true'], facts['total'])})"
    counts = list(facts.get("commonest", {}).items())[:_MOST_LABELS]
    common = [(label, count) for label, count in counts if count * 100 >= facts["total"]]
    return ", ".join(f"{label} ({_share(count, facts['total'])})" for label, count in common)


def _feature(facts: Facts) -> tuple[str, str, str]:
    bounds = ["" if facts.get(end) is None else number(facts[end]) for end in ("low", "high")]
    declared = f"a row of {facts['refers_to']}" if "refers_to" in facts else "..".join(bounds) if any(bounds) else ""
    return _seen(facts), declared, _commonest(facts)


def _key(key: Facts) -> tuple[str, ...]:
    present = key["present"]
    return dotted(key["path"]), number(present), _share(present, key["of"]), ", ".join(key["types"]), _seen(key)
