"""Putting the page together."""

import base64
import hashlib
import json
import os
import secrets
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from entityspec.cli.viewer.choosing import Selection, game_of
from entityspec.cli.viewer.description import describe_actions, describe_colors, describe_entities
from entityspec.cli.viewer.packing import Packed
from entityspec.env.turns import GAME_STEPS
from entityspec.errors import RecordingError
from entityspec.recording import Dataset
from entityspec.recording.reading.chunks import json_text, plain
from entityspec.spec.arrays import Array

# They run as one script, in this order.
_SCRIPTS = """text data state players dom actions pictures ground board links legend series returns tables details
controls"""
MEGABYTES = 20
_MAX_DOTS, _BINS = 1000, 200  # in the plot of returns, more episodes than dots are put in bins


def write_page(
    data: Dataset,
    out: Path,
    *,
    episodes: int = 50,
    pick: list[int] | None = None,
    megabytes: float = MEGABYTES,
    position: str | None = None,
    color: str | None = None,
    arguments: Sequence[str] = (),
) -> str:
    """Write a page of at most `megabytes`, and return the sentence that says which episodes it includes.

    `arguments` are those of `entityspec view` that open this dataset, as they were typed.
    """
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise RecordingError(f"{out} exists and is no web page (give --out a name that ends in .html)")
    options = {"--megabytes": None if megabytes == MEGABYTES else megabytes, "--position": position, "--color": color}
    command = _command(arguments or [str(data.path)], options, out)
    page, sentence = build_page(data, command, episodes, pick, megabytes, position, color)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(page)
    return sentence


def build_page(
    data: Dataset,
    command: list[str],
    episodes: int,
    pick: list[int] | None,
    megabytes: float,
    position: str | None,
    color: str | None,
) -> tuple[bytes, str]:
    """The page and that sentence. An episode's number joins the parts of `command` into the way to watch it."""
    if not megabytes > 0:
        raise RecordingError(f"--megabytes is {megabytes}: expected a number above 0")
    if not len(data):
        raise RecordingError(f"{data.path} holds no episodes yet")
    if wrong := [number for number in pick or () if not -len(data) <= number < len(data)]:
        raise RecordingError(f"there is no episode {wrong[0]}: expected 0 to {len(data) - 1}")
    entities = describe_entities(data.entity_spec, position)
    with np.errstate(all="ignore"):  # returns may be infinite
        returns = data.returns.reshape(len(data), -1).sum(axis=1)
        plot, mean_return = _plot(returns, data.complete), plain(data.mean_return)
    content: dict[str, Any] = {
        "name": Path(data.path).name,
        "command": command,
        "env": data.env_id,
        "count": len(data),
        "steps": data.total_steps,
        "meanReturn": mean_return,
        "plot": plot,
        "entities": entities,
        "colors": describe_colors(entities, color),
        "actions": describe_actions(data),
    }
    selection, limit = Selection(data, returns, episodes, pick), megabytes * 1e6
    room = limit - len(_html(content, {}))
    while True:  # it goes round again only if the episodes' ids and the sentence take more than was kept for them
        packed = selection.pack(room)
        facts = [_facts(data, number, returns[number], each) for number, each in packed.items()]
        sentence = selection.sentence(packed)
        page = _html(content | {"included": sentence, "episodes": facts}, packed)
        if len(page) <= limit:
            break
        if len(packed) == 1 and not facts[0]["shown"]:
            raise RecordingError(
                f"a page with one observation takes {len(page) / 1e6:.3g} MB (give more than that to --megabytes)"
            )
        room = min(room, sum(each.cost for each in packed.values())) - (len(page) - limit)
    return page, sentence


def _command(arguments: Sequence[str], options: Mapping[str, object], out: Path) -> list[str]:
    """The command that writes one more episode to a page beside this one, in parts that its number joins."""
    number = secrets.token_hex(16)  # it stands for the number, and no name that a user gives can contain it
    options = {**options, "--pick": number, "--out": out.with_name(f"{out.stem}.episode-{number}.html")}
    words = ["entityspec", "view", *arguments]
    words += [str(word) for option in options.items() if option[1] is not None for word in option]
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(words).split(number)


def _facts(data: Dataset, number: int, score: float, packed: Packed) -> dict[str, object]:
    episode = data[number]
    facts = {"number": number, "id": json_text(episode.id), "seed": json_text(episode.seed), "ending": episode._ending}
    if (game := game_of(episode)) is not None:
        metadata = episode.metadata
        facts |= {"game": game, "player": str(metadata["agent"]), "firstStep": plain(metadata["first_step"])}
        facts |= {"hasSpans": GAME_STEPS in metadata, "endsWithGame": "game_players" in metadata}
    return facts | {"score": plain(score), "length": len(episode), "shown": packed.steps}


def _plot(returns: Array, complete: Array) -> dict[str, object]:
    """A dot for each episode. Of many, each bin gives its best, its worst, one of each unusual kind, and a mean."""
    width = 1 if len(returns) <= _MAX_DOTS else -(-len(returns) // _BINS)
    usual = complete & np.isfinite(returns)
    numbers, means = [], []
    for start in range(0, len(returns), width) if width > 1 else ():
        part = slice(start, start + width)
        if len(ranked := start + np.flatnonzero(usual[part])):
            numbers += [ranked[returns[ranked].argmin()], ranked[returns[ranked].argmax()]]
            means.append((ranked.mean(), (returns[ranked] / len(ranked)).sum()))
        for unusual in (~complete[part], np.isnan(returns[part]), returns[part] == np.inf, returns[part] == -np.inf):
            numbers += list(start + np.flatnonzero(unusual)[:1])
    chosen = np.unique(numbers) if width > 1 else np.arange(len(returns))
    dots = zip(chosen.tolist(), plain(returns[chosen]), complete[chosen].tolist(), strict=True)
    return {"width": width, "dots": list(dots), "means": plain(means)}


def _html(content: dict[str, object], episodes: dict[int, Packed]) -> bytes:
    def read(name: str) -> str:
        return files(__package__).joinpath(name).read_text(encoding="utf-8")

    script = "\n".join(read(f"script/{name}.js") for name in _SCRIPTS.split())
    page = Template(read("page.html")).substitute(
        style=read("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, nothing in the data can end its element.
        content=json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        episodes="\n".join(
            f'<script type="text/plain" id="episode-{number}">{each.text}</script>' for number, each in episodes.items()
        ),
    )
    return page.encode()
