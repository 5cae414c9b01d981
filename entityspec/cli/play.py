"""`entityspec play`: a person picks the actions."""

import math
import secrets
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from gymnasium import spaces

import entityspec as es
from entityspec.cli import terminal
from entityspec.cli.failures import printable
from entityspec.env.context import ActionContext
from entityspec.env.fixed_actions import value_space
from entityspec.env.makers import Env, maker_of
from entityspec.env.policies import Policy
from entityspec.recording.reading.chunks import json_text, plain
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array
from entityspec.spec.layout import GLOBAL

_MOST_ROWS, _MOST_LISTED = 12, 20
_HELP = "Type a label, its start or its number. Enter takes the [suggestion], * takes all that are left, :q quits."


class _Quit(Exception):
    """The person ends the episode."""


class _TakeTheRest(Exception):
    """The person accepts the suggestions for what is left of this step."""


def run(
    env_id: str, env_options: dict[str, Any], seed: int | None, policy: str | None, folder: Path | None, infos: bool
) -> None:
    seed = secrets.randbelow(10**6) if seed is None else seed
    env = _with_text_rendering(env_id, env_options)
    for_episode = Policy(policy or ("scripted" if env.has_wrapper_attr("scripted_policy") else "random")).for_env(env)
    env = env if folder is None else es.Recorder(env, folder, infos=infos, metadata={"policy": "person"})
    with closing(env):
        terminal.lines(f"{env_id}, seed {seed}. {_HELP}")
        ending, steps, total = _episode(env, seed, for_episode(seed))
    saved = f" Recorded into {folder}." if folder and steps else ""
    terminal.heading(f"{ending} at step {steps:,}, with a return of {terminal.number(plain(total))}.{saved}")


def _with_text_rendering(env_id: str, options: dict[str, Any]) -> Env:
    env = maker_of(env_id, options)()
    if "render_mode" in options or "ansi" not in env.metadata.get("render_modes", ()):
        return env
    env.close()
    return maker_of(env_id, options | {"render_mode": "ansi"})()


def _episode(env: Env, seed: int, suggest: Callable[[Any], Any]) -> tuple[str, int, Any]:
    spec = getattr(env.observation_space, "entity_spec", None)
    observation, info = env.reset(seed=seed)
    total: Any = 0.0
    title, steps, ending = "Start", 0, None
    while True:
        terminal.heading(title)
        _show(env, spec, observation, info)
        if ending:
            return ending, steps, total
        try:
            action = _ask_action(env, spec, observation, suggest(observation))
        except _Quit:
            return "Quit", steps, total
        observation, reward, terminated, truncated, info = env.step(action)
        steps, total = steps + 1, total + np.asarray(reward, np.float64)
        title = f"Step {steps:,}: reward {terminal.number(plain(reward))}, return {terminal.number(plain(total))}"
        ending = "Terminated" if terminated else "Truncated" if truncated else None


def _show(env: Env, spec: es.Spec | None, observation: Any, info: dict[str, Any]) -> None:
    if env.render_mode == "ansi":
        click.echo(env.render())
    if spec is None:
        with np.printoptions(precision=4, threshold=100, suppress=True):
            terminal.lines(f"observation: {observation}")
    else:
        raw, rows = spec.compile().decode(observation), []
        for name, names in _row_names(env, spec, observation).items():
            count = len(names)
            rows += [(names[row], _describe(raw[name], row)) for row in range(min(count, _MOST_ROWS))]
            rows += [("", f"and {count - _MOST_ROWS:,} more")] if count > _MOST_ROWS else []
        rows += [(GLOBAL, _describe(raw[GLOBAL], None))] if GLOBAL in raw else []
        if rows:
            terminal.table(None, rows)
    if info:
        terminal.lines(f"info: {json_text(info)[:400]}")


def _row_names(env: Env, spec: es.Spec, observation: Any) -> dict[str, list[str]]:
    """`tower#t-1` where the env gave ids, and else `tower[0]`."""
    names = {}
    for name in spec.entities:
        count, ids = len(observation[name]), getattr(env.unwrapped, "last_ids", {}).get(name, ())
        known = len(ids) == count  # a wrapper may have changed the rows
        names[name] = [f"{name}#{ids[row]}" if known else f"{name}[{row}]" for row in range(count)]
    return names


def _describe(columns: Any, row: int | None) -> str:
    if not isinstance(columns, dict):  # an entity with no features
        return ""
    values = {name: column if row is None else column[row] for name, column in columns.items()}
    return "  ".join(
        f"{name} {terminal.number(plain(getattr(value, 'name', value)))}" for name, value in values.items()
    )


def _ask_action(env: Env, spec: es.Spec | None, observation: Any, suggestion: Any) -> Any:
    if spec is None or not spec.actions:
        try:
            return _ask_in_space("action", env.action_space, suggestion)
        except _TakeTheRest:
            return suggestion
    context, raw = ActionContext(spec.layout, observation), spec.compile().decode(observation)
    action = {name: np.array(suggestion[name], each.dtype) for name, each in spec.layout.actions.items()}
    names = _row_names(env, spec, observation)
    try:
        for name, layout in spec.layout.actions.items():
            values = action[name] if layout.actors else action[name][None]
            legal, texts = context.legal(layout), layout.texts(names)
            actors = [
                f" for {each} ({_describe(raw[entity], row)})"
                for entity in layout.actors
                for row, each in enumerate(names[entity])
            ]
            for row, actor in enumerate(actors if layout.actors else [""]):
                allowed = None if legal is None else legal.table[legal.rows[row]]
                values[row] = _ask_value(name + actor, layout, texts, allowed, values[row])
    except _TakeTheRest:
        pass
    return action


def _ask_value(title: str, layout: ActionLayout, texts: list[str], legal: Array | None, suggestion: Any) -> Any:
    if not layout.is_discrete:
        return _ask_in_space(title, value_space(layout), suggestion)
    options = {number: text for number, text in enumerate(texts) if legal is None or legal[number]}
    if len(options) == 1:
        ((number, text),) = options.items()
        terminal.lines(f"{title}: {text}, the only choice")
        return number
    return _choose(title, options, texts, int(suggestion))


def _choose(title: str, options: dict[int, str], texts: list[str], suggestion: int) -> int:
    # Where labels are numbers themselves, a second numbering would only mislead.
    numbered = not any(text.lstrip("-").isdigit() for text in texts)
    listed = [f"{number} {text}" if numbered else text for number, text in list(options.items())[:_MOST_LISTED]]

    def parse(answer: str) -> int:
        id_suffix, start = f"#{answer.removeprefix('#')}", answer.casefold()
        matches = (
            [number for number, text in enumerate(texts) if answer == text or (numbered and answer == str(number))]
            or [number for number, text in options.items() if not answer.isdigit() and text.endswith(id_suffix)]
            or [number for number, text in options.items() if numbered and text.casefold().startswith(start)]
        )
        if not matches:
            raise ValueError(f"{answer!r} is none of the choices")
        if len(matches) > 1:
            raise ValueError(f"{answer!r} could be {' or '.join(texts[number] for number in matches[:5])}")
        if matches[0] not in options:
            raise ValueError(f"{texts[matches[0]]} is not allowed now")
        return matches[0]

    choices = ", ".join(listed) + ", ..." * (len(options) > _MOST_LISTED)
    return int(_ask(f"{title}: {choices} [{texts[suggestion]}]", parse, suggestion))


def _ask_in_space(title: str, space: Any, suggestion: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _ask_in_space(f"{title}.{key}", child, suggestion[key]) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_ask_in_space(f"{title}.{key}", child, suggestion[key]) for key, child in enumerate(space))
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise click.ClickException(f"{title} is a {type(space).__name__}, which cannot be typed in")
    count = math.prod(space.shape or ())
    expected = f"{count} number{'s' * (count > 1)} in {space}"
    if isinstance(space, spaces.Discrete):
        expected = f"one of {space.start}..{space.start + space.n - 1}"
    elif isinstance(space, spaces.Box) and np.unique(space.low).size == np.unique(space.high).size == 1:
        expected = f"{count} number{'s' * (count > 1)} in {space.low.flat[0]}..{space.high.flat[0]}"
    suggested = " ".join(map(terminal.number, np.ravel(suggestion).tolist()))
    return _ask(f"{title}: {expected} [{suggested}]", partial(_parse_numbers, space, expected), suggestion)


def _parse_numbers(space: Any, expected: str, answer: str) -> Any:
    try:
        with np.errstate(over="ignore"):
            value = np.array(answer.replace(",", " ").split()).astype(space.dtype).reshape(space.shape)
        if np.isfinite(value).all() and space.contains(value):
            return value.item() if isinstance(space, spaces.Discrete) else value
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"expected {expected}")


def _ask(prompt: str, parse: Callable[[str], Any], suggestion: Any) -> Any:
    while True:
        try:
            answer = click.prompt(printable(prompt), "", show_default=False, prompt_suffix=" > ").strip()
        except click.Abort:  # Ctrl-C, or the end of the input
            raise _Quit from None
        if answer == "*":
            raise _TakeTheRest
        if answer == ":q":
            raise _Quit
        try:
            return parse(answer) if answer else suggestion
        except ValueError as error:
            terminal.lines(f"  {error}")
