"""`entityspec check`."""

import pkgutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import click

from entityspec.cli import terminal
from entityspec.interop.collect import Player, make_env
from entityspec.testing import CheckFailure, check_env


def run(
    env_id: str,
    env_options: dict[str, Any],
    episodes: int,
    policy: str,
    invariant: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    from hypothesis.configuration import set_hypothesis_home_dir

    make = partial(make_env, env_id, env_options)
    with closing(make()) as env:
        Player(policy, env)  # a wrong policy is the user's mistake, and no fault of the env
    if policy != "random":
        options["policy"] = _for_each_game(policy)
    if invariant is not None:
        try:
            options["invariant"] = pkgutil.resolve_name(invariant)
        except (ImportError, AttributeError, ValueError) as error:
            raise click.BadParameter(f"{invariant!r} cannot be imported: {error}", param_hint="--invariant") from None
    try:
        with tempfile.TemporaryDirectory() as home, terminal.progress_bar("Checking", None, keep=False):
            set_hypothesis_home_dir(home)  # or it leaves a cache in the working directory
            check_env(make, max_examples=episodes, **options)
    except CheckFailure as failure:
        _report(failure, env_id, env_options, as_json)
        sys.exit(1)
    finally:
        set_hypothesis_home_dir(None)
    if as_json:
        terminal.json({"ok": True})
    else:
        terminal.lines(f"{env_id} passed: no fault in up to {episodes:,} generated episodes.")


def _for_each_game(policy: str) -> Callable[[Any, Any], Any]:
    """The checker makes an env for each episode."""
    latest: list[Any] = [None, None]

    def act(game: Any, observation: Any) -> Any:
        if game is not latest[0]:
            latest[:] = game, Player(policy, game).for_episode(0)
        return latest[1](observation)

    return act


def _report(failure: CheckFailure, env_id: str, env_options: dict[str, Any], as_json: bool) -> None:
    if failure.reproduction:
        failure.reproduction = _with_env(failure.reproduction, env_id, env_options)
    if as_json:
        facts = {name: getattr(failure, name) for name in ("check", "problem", "seed", "actions", "reproduction")}
        terminal.json({"ok": False, **facts})
    else:
        terminal.lines(f"{env_id}: {failure}")


def _with_env(reproduction: str, env_id: str, env_options: dict[str, Any]) -> str:
    """The checker cannot name our `partial`, and calls it `make_env`."""
    arguments = ", ".join([repr(env_id), *(f"{name}={value!r}" for name, value in env_options.items())])
    imports = "import gymnasium\nimport entityspec_envs\n"
    return imports + reproduction.replace("replay(make_env,", f"replay(lambda: gymnasium.make({arguments}),", 1)
