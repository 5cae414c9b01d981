"""A dataset's summary, for people."""

import math
import sys
from collections.abc import Iterator, Sequence

from entityspec.cli import terminal
from entityspec.cli.summary import Facts
from entityspec.cli.terminal import number
from entityspec.recording import Dataset
from entityspec.recording.reading.chunks import dotted, json_text
from entityspec.recording.reading.drift import SHIFT_HEADER, Drift

_MOST_LABELS, _MOST_ELEMENTS, _MOST_PLAYERS, _MOST_SHIFTS, _MOST_KEYS = 5, 24, 20, 15, 60
_SHAPE = ["mean", "5%, 50%, 95%", "values"]
_ENV_LABELS = {
    "kwargs": "keywords",
    "max_episode_steps": "time limit",
    "wrappers": "wrappers",
    "omitted": "not kept",
    "versions": "versions",
}


def print_summary(data: Dataset, facts: Facts) -> None:
    endings = ", ".join(f"{facts[name]:,} {name}" for name in ("terminated", "truncated", "incomplete"))
    rows: list[tuple[str, ...]] = [
        ("env", facts["env_id"] or "unknown"),
        ("episodes", f"{facts['episodes']:,}: {endings}"),
        ("steps", number(facts["steps"]) + f", of which players sat out {facts['sat_out']:,}" * bool(facts["sat_out"])),
        ("files", f"{facts['files']:,}, {terminal.size(facts['bytes'])}"),
    ]
    rows += terminal.unsealed_rows(facts["unsealed"])
    env_spec = facts["env_spec"] or {}
    rows += [(label, json_text(env_spec[key])) for key, label in _ENV_LABELS.items() if env_spec.get(key)]
    rows += [(name, facts[name]) for name in ("form", "observation_space", "action_space") if facts[name]]
    rows += [(name, json_text(facts[name])) for name in ("metadata", "saved_from") if facts[name]]
    terminal.table(None, rows)
    if facts["returns"]:
        spreads = [(name, *map(number, facts[name].values())) for name in ("returns", "lengths")]
        _section("Complete episodes", ["", *facts["returns"]], spreads)
        players = [(name, *map(number, each.values())) for name, each in facts["players"].items()]
        _section("Returns by player", ["player", "episodes", *facts["returns"]], players, _MOST_PLAYERS)
    if data.entity_spec:
        terminal.heading("Spec")
        terminal.lines(data.entity_spec)
    entities = facts["entities"].items()
    header = ["entity", "rows", "max_count", "of the cap", *_SHAPE]
    _section("Entities", header, [_entity(*each) for each in entities])
    owners = [(name, entity["features"]) for name, entity in entities] + [("global", facts["globals"])]
    features = {f"{owner}.{name}": each for owner, named in owners for name, each in named.items()}
    rows = [(name, _seen(each), _declared(each), *_shape(each)) for name, each in _by_element(features)]
    _section("Features", ["feature", "seen", "declared", *_SHAPE], rows)
    for title, what, name in (("Actions", "action", "actions"), ("Other values", "field", "arrays")):
        rows = [(name, _seen(each), *_shape(each)) for name, each in _by_element(facts[name])]
        _section(title, [what, "seen", *_SHAPE], rows)
    for name in ("infos", "extras"):
        header = ["key", "present", "share", "types", "seen", "mean"]
        _section(name.title(), header, list(map(_key, facts[name])), _MOST_KEYS)


def print_drift(drift: Drift) -> None:
    clear = sum(shift.is_clear for shift in drift.shifts)
    terminal.lines(f"{terminal.counted(drift.games[0], 'game')} against {drift.games[1]:,}.")
    if drift.has_enough_games:
        terminal.lines(f"{clear:,} of {len(drift.shifts):,} distributions moved by more than chance explains.")
    else:
        terminal.lines("That is too few to tell drift from chance.")
    _section("Drift", SHIFT_HEADER, [shift._row() for shift in drift.shifts], max(clear, _MOST_SHIFTS))
    for side, names in (("here", drift.only_here), ("there", drift.only_there)):
        if names:
            terminal.lines(f"\nOnly {side}: {', '.join(names)}")


def _section(title: str, header: list[str], rows: Sequence[tuple[str, ...]], most: int | None = None) -> None:
    if rows:
        terminal.heading(title)
        terminal.table(header, rows[:most])
    if most and len(rows) > most:
        terminal.lines(f" and {terminal.counted(len(rows) - most, f'more {header[0]}')}, which --json lists")


def _by_element(named: Facts) -> Iterator[tuple[str, Facts]]:
    """Each name with its facts, and after a short vector each of its elements."""
    for name, facts in named.items():
        yield name, facts
        if len(elements := facts.get("elements", ())) <= _MOST_ELEMENTS:
            yield from ((f"{name}[{position}]", each) for position, each in enumerate(elements))


def _share(part: float, whole: float) -> str:
    """Never 0% for some, nor 100% for not quite all."""
    share = part / whole
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _entity(name: str, entity: Facts) -> tuple[str, ...]:
    rows, cap = entity["rows"], entity["max_count"]
    used = _share(rows["max"] or 0, cap) if cap else ""
    return name, _seen(rows), number(cap or "none"), used, *_shape(rows)


def _seen(facts: Facts) -> str:
    parts = [] if facts.get("min") is None else [f"{number(facts['min'])}..{number(facts['max'])}"]
    parts += [f"{facts['used']:,} of {facts['categories']:,}"] if "used" in facts else []
    parts += [f"{facts['nan']:,} NaN"] if "nan" in facts else []
    parts += [f"{facts[name]:,} {name}" for name in ("absent", "ignored", "illegal") if facts.get(name)]
    return ", ".join(parts)


def _shape(facts: Facts) -> tuple[str, str, str]:
    """The mean, some quantiles and a histogram; or else the commonest labels."""
    if "true" in facts and facts["total"]:
        return "", "", f"true ({_share(facts['true'], facts['total'])})"
    counts = list(facts.get("commonest", {}).items())[:_MOST_LABELS]
    common = [f"{label} ({_share(count, facts['total'])})" for label, count in counts if count * 100 >= facts["total"]]
    if "mean" not in facts:
        return "", "", ", ".join(common)
    quantiles = ", ".join(number(facts["quantiles"][share]) for share in ("5%", "50%", "95%"))
    is_short = facts.get("used", _MOST_LABELS + 1) <= _MOST_LABELS
    return number(facts["mean"]), quantiles, ", ".join(common) if is_short else _bars(facts["histogram"]["counts"])


def _bars(counts: Sequence[int]) -> str:
    """Only an empty bin is blank."""
    bars = " ▁▂▃▄▅▆▇█" if (sys.stdout.encoding or "").lower().startswith("utf") else " .:-=+*%#"
    return "".join(bars[math.ceil(8 * count / max(counts))] for count in counts)


def _declared(facts: Facts) -> str:
    bounds = ["" if facts.get(end) is None else number(facts[end]) for end in ("low", "high")]
    return f"a row of {facts['refers_to']}" if "refers_to" in facts else "..".join(bounds) if any(bounds) else ""


def _key(key: Facts) -> tuple[str, ...]:
    present, mean = key["present"], number(key.get("mean", ""))
    return dotted(key["path"]), number(present), _share(present, key["of"]), ", ".join(key["types"]), _seen(key), mean
