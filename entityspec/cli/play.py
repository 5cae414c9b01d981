"""`entityspec play`: a person picks the actions."""

import enum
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
from gymnasium.wrappers import TimeLimit

import entityspec as es
from entityspec.cli import terminal
from entityspec.cli.failures import printable
from entityspec.env.context import ActionContext
from entityspec.env.fixed_actions import value_space
from entityspec.env.makers import Env, maker_of
from entityspec.env.multi_player import players_of
from entityspec.env.policies import GivenPolicy, Policy
from entityspec.recording.reading.chunks import json_text, plain
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, is_absent
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import GLOBAL

_MOST_ROWS, _MOST_LISTED, _MOST_CELLS = 12, 20, 16
_HELP = "Type a label, its start or its number. Enter takes the [suggestion], * takes all that are left, :q quits."


class _Quit(Exception):
    """The person ends the episode."""


class _TakeTheRest(Exception):
    """The person accepts the suggestions for what is left of this step."""


def run(
    env_id: str,
    env_options: dict[str, Any],
    seed: int | None,
    policy: GivenPolicy | None,
    player: str | None,
    others: GivenPolicy | None,
    folder: Path | None,
    infos: bool,
) -> None:
    seed = secrets.randbelow(10**6) if seed is None else seed
    env = _with_text_rendering(env_id, env_options)
    default = "scripted" if env.has_wrapper_attr("scripted_policy") else "random"
    if players := players_of(env):
        player = player or players[0]
        env, env_id = _one_side(env, player, others or default), f"{env_id} as {player}"
    elif player or others:
        raise click.UsageError(f"--player and --others need a game for several players, which {env_id} is not")
    for_episode = Policy(policy or default).for_env(env)
    env = env if folder is None else es.record(env, folder, infos=infos, metadata={"policy": "person"})
    with closing(env):
        terminal.lines(f"{env_id}, seed {seed}. {_HELP}")
        ending, steps, total = _episode(env, seed, for_episode(seed))
    saved = f" Recorded into {folder}." if folder and steps else ""
    terminal.heading(f"{ending} at step {steps:,}, with a return of {terminal.number(plain(total))}.{saved}")


def _one_side(game: Any, player: str, others: GivenPolicy) -> Env:
    """The game as `player` sees it. `OnePlayer` needs a bare game, so a registered time limit moves outside it."""
    limit = game.spec.max_episode_steps if isinstance(game, TimeLimit) and game.spec else None
    env = es.OnePlayer(game.env if limit else game, player, others)
    return TimeLimit(env, limit) if limit else env


def _with_text_rendering(env_id: str, options: dict[str, Any]) -> Env:
    env = maker_of(env_id, options)()
    # A game's picture would show what a player cannot see.
    if "render_mode" in options or players_of(env) or "ansi" not in env.metadata.get("render_modes", ()):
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
        world, rows = _World(env, spec, observation), []
        for entity, names in world.names.items():
            rows += [(name, world.describe(entity, row)) for row, name in enumerate(names[:_MOST_ROWS])]
            rows += [("", f"and {len(names) - _MOST_ROWS:,} more")] if len(names) > _MOST_ROWS else []
        rows += [(GLOBAL, world.describe(GLOBAL, None))] if GLOBAL in spec.layout.rows else []
        if rows:
            terminal.table(None, rows)
    if info:
        terminal.lines(f"info: {json_text(info)[:400]}")


class _World:
    """An observation in words. `names` has `tower#t-1` for a row where the env gave ids, and else `tower[0]`."""

    def __init__(self, env: Env, spec: es.Spec, observation: Any) -> None:
        self._layout, self._raw = spec.layout, spec.compile().decode(observation)
        self.names: dict[str, list[str]] = {}
        for name in spec.entities:
            count, ids = len(observation[name]), getattr(env.unwrapped, "last_ids", {}).get(name, ())
            known = len(ids) == count  # a wrapper may have changed the rows
            self.names[name] = [f"{name}#{ids[row]}" if known else f"{name}[{row}]" for row in range(count)]

    def describe(self, entity: str, row: int | None) -> str:
        columns = ((slot, self._raw[entity][slot.name]) for slot in self._layout.rows[entity].slots)
        return "  ".join(
            f"{slot.name} {self._text(slot, each if row is None else each[row])}" for slot, each in columns
        )

    def introduce(self, entity: str, row: int) -> str:
        return f"{self.names[entity][row]} ({self.describe(entity, row)})"

    def _text(self, slot: Slot, value: Any) -> str:
        if slot.feature.optional and is_absent(value):
            return "None"
        if math.prod(slot.shape) > _MOST_CELLS:
            return f"({' x '.join(map(str, slot.shape))} values)"
        if not slot.targets:
            return _value_text(value)
        entity, row = (slot.refers_to, value) if slot.refers_to else value
        return self.names[entity][int(row)]


def _value_text(value: object) -> str:
    if isinstance(value, np.ndarray) and value.ndim:
        return f"[{', '.join(map(_value_text, value))}]"
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(_value_text, value)))}}}"
    return value.name or "{}" if isinstance(value, enum.Enum) else terminal.number(plain(value))


def _ask_action(env: Env, spec: es.Spec | None, observation: Any, suggestion: Any) -> Any:
    if spec is None or not spec.actions:
        try:
            return _ask_in_space("action", env.action_space, suggestion)
        except _TakeTheRest:
            return suggestion
    context, world = ActionContext(spec.layout, observation), _World(env, spec, observation)
    suggested: dict[str, Array] = {}
    chosen: dict[str, Array] = {}
    is_asking = True
    for name, layout in spec.layout.conditions_first.items():
        actors = [(entity, row) for entity in layout.actors for row in range(len(world.names[entity]))]
        everyone = np.ones(context.actor_count(layout), bool)
        # A policy may put anything in the entries that its own choices leave without effect.
        ignored = ~everyone if (acting := context.acting(layout, suggested)) is None else ~acting
        suggested[name] = np.array(layout.check(suggestion[name], len(everyone), ignored.item), layout.dtype)
        chosen[name] = values = suggested[name].copy()
        legal, texts, acting = context.legal(layout), layout.texts(world.names), context.acting(layout, chosen)
        for row in np.flatnonzero(everyone if acting is None else acting):
            allowed = None if legal is None else legal.table[legal.rows[row]]
            if allowed is not None and ignored[row] and not allowed[values[row]]:
                values[row] = allowed.argmax()
            if is_asking:
                title = f"{name} for {world.introduce(*actors[row])}" if actors else name
                try:
                    values[row] = _ask_value(title, layout, texts, allowed, values[row])
                except _TakeTheRest:
                    is_asking = False
    return {name: context.as_given(layout, chosen[name]) for name, layout in spec.layout.actions.items()}


def _ask_value(title: str, layout: ActionLayout, texts: list[str], legal: Array | None, suggestion: Any) -> Any:
    if not layout.is_discrete:
        return _ask_in_space(title, value_space(layout), suggestion)
    options = {number: text for number, text in enumerate(texts) if legal is None or legal[number]}
    if len(options) > 1:
        return _choose(title, options, texts, int(suggestion))
    terminal.lines(f"{title}: {next(iter(options.values()))}, the only choice" if options else f"{title}: no choice")
    return next(iter(options), suggestion)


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
    elif isinstance(space, spaces.Box) and count <= _MOST_CELLS:
        expected = f"{count} numbers in " + ", ".join(map("{!s}..{!s}".format, space.low.flat, space.high.flat))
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
