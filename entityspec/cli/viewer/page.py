"""Choosing the episodes that fit, and putting the page together."""

import base64
import hashlib
import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entityspec.cli.viewer.columns import describe_actions, describe_entities, part_of
from entityspec.errors import RecordingError
from entityspec.recording import Dataset
from entityspec.recording.reading.chunks import chunks_of, json_text, plain

_SCRIPTS = ("data.js", "charts.js", "board.js", "page.js")
_MOST_POINTS = 1000  # in the plot of returns; more episodes are drawn in bins
_PART_BYTES = 1 << 18


def write_page(
    data: Dataset,
    out: Path,
    *,
    episodes: int = 50,
    pick: list[int] | None = None,
    megabytes: float = 20,
    position: str | None = None,
    color: str | None = None,
) -> str:
    """Returns the sentence that says which episodes the page includes."""
    if not len(data):
        raise RecordingError(f"{data.path} holds no episodes yet")
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise RecordingError(f"{out} exists and is no web page (give --out a name that ends in .html)")
    if wrong := [number for number in pick or () if not -len(data) <= number < len(data)]:
        raise RecordingError(f"there is no episode {wrong[0]}: expected 0 to {len(data) - 1}")
    entities, colors = describe_entities(data.entity_spec, position, color)
    returns = data.returns.reshape(len(data), -1).sum(axis=1)
    wanted = list(dict.fromkeys(n % len(data) for n in pick) if pick else _by_interest(data, returns, episodes))
    included = sorted(_fitting(data, wanted, megabytes * 1e6), key=lambda episode: episode[0]["number"])
    sentence = _sentence([facts for facts, _ in included], len(data), len(wanted), bool(pick))
    content = {
        "name": data.path.name,
        "env": data.env_id,
        "count": len(data),
        "steps": data.total_steps,
        "meanReturn": plain(data.mean_return),
        "included": sentence,
        "returns": _plot(returns, data.complete),
        "entities": entities,
        "colors": colors,
        "actions": describe_actions(data),
        "episodes": [facts | {"score": plain(returns[facts["number"]])} for facts, _ in included],
        "first": wanted[0],
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(_html(_script_json(content), [parts for _, parts in included]), encoding="utf-8")
    return sentence


def _by_interest(data: Dataset, returns: NDArray[Any], count: int) -> list[int]:
    """The best and the worst, and then others in an order of which every beginning is evenly spread."""
    judged = np.flatnonzero(data.complete & np.isfinite(returns))
    ends = [judged[returns[judged].argmax()], judged[returns[judged].argmin()]] if len(judged) else []
    spread = np.linspace(0, len(data) - 1, len(data) if count >= len(data) else max(1, count - 2)).round().astype(int)
    halvings = sorted(range(len(spread)), key=lambda number: f"{number:032b}"[::-1])
    return list(dict.fromkeys(map(int, [*ends, *spread[halvings], *range(min(count, len(data)))])))[:count]


def _fitting(data: Dataset, wanted: list[int], budget: float) -> Iterator[tuple[dict[str, Any], str]]:
    """Each episode's facts and its parts as JSON, until the budget is spent. A huge one is cut short."""
    share = budget / min(len(wanted), 2)
    for number in wanted:
        episode, parts, size, shown = data[number], [], 0, 0
        for chunk in chunks_of(data[number : number + 1], int(min(_PART_BYTES, share / 4)) + 1):
            parts.append(_script_json(part_of(chunk, data)))
            size, shown = size + len(parts[-1]), shown + len(chunk)
            if size > min(share, budget):
                break
        if shown < len(episode) and budget < share and number not in wanted[:2]:
            return  # it is only the room that is left that it does not fit
        ending = "terminated" if episode.terminated else "truncated" if episode.truncated else "incomplete"
        facts = {"number": number, "id": json_text(episode.id), "seed": json_text(episode.seed), "ending": ending}
        yield facts | {"length": len(episode), "shown": shown}, f"[{','.join(parts)}]"
        if (budget := budget - size) <= 0:
            return


def _sentence(included: list[dict[str, Any]], total: int, wanted: int, picked: bool) -> str:
    text = f"It includes all {total:,} episodes." if total > 1 else "It includes the one episode."
    if len(included) < total:
        which = "the best, the worst and an even spread"
        if picked or len(included) <= 2:
            which = ", ".join(str(facts["number"]) for facts in included[:12]) + ", ..." * (len(included) > 12)
        text = f"It includes {len(included):,} of {total:,} episodes: {which}."
    if cut := sum(facts["shown"] < facts["length"] for facts in included):
        text += f" Of {cut:,} it has only the start."
    return text + " --megabytes makes more room." * (cut > 0 or len(included) < wanted)


def _plot(returns: NDArray[Any], complete: NDArray[np.bool_]) -> dict[str, Any]:
    """The least, mean and greatest return in each bin of complete episodes."""
    numbers = np.flatnonzero(complete & np.isfinite(returns))
    width = max(1, -(-len(numbers) // _MOST_POINTS))
    values, starts = returns[numbers], np.arange(0, len(numbers), width)
    sizes = np.diff(starts, append=len(numbers))
    columns = {
        "x": np.add.reduceat(numbers, starts) / sizes,
        "low": np.minimum.reduceat(values, starts),
        "mean": np.add.reduceat(values, starts) / sizes,
        "high": np.maximum.reduceat(values, starts),
    }
    return {"width": width} | plain(columns)  # type: ignore[no-any-return]


def _script_json(content: Any) -> str:
    """With no "<" in it, nothing in the data can end its element."""
    return json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _html(content: str, episodes: list[str]) -> str:
    def read(name: str) -> str:
        return (files(__package__) / name).read_text(encoding="utf-8")

    script = "\n".join(map(read, _SCRIPTS))
    return Template(read("page.html")).substitute(
        style=read("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        content=content,
        episodes="\n".join(f'<script type="application/json" class="parts">{parts}</script>' for parts in episodes),
    )
