"""The arguments and options that several commands share, and how their values are read."""

import ast
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])


class LocalPath(click.Path):
    """A path that is refused if it is a URL."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from entityspec.recording.paths import local_path

        local_path(value)  # messages go on showing the path as it was typed
        return super().convert(value, param, ctx)


PATH = LocalPath(path_type=Path)
COUNT = click.IntRange(min=1)
SEED = click.IntRange(min=0)

dataset_argument = click.argument("folder", type=LocalPath(exists=True, path_type=Path))
json_option = click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON.")
salvage_option = click.option("--salvage", is_flag=True, help="Leave out what is damaged, and go on.")
minari_root_option = click.option(
    "--minari-root", type=PATH, help="Minari's folder.  [default: $MINARI_DATASETS_PATH, or Minari's own]"
)


def parse_options(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, object]:
    options = {}
    for option in given:
        name, equals, text = option.partition("=")
        if not equals or not name.isidentifier():
            raise click.BadParameter(f"{option!r}: expected NAME=VALUE, such as num_snakes=3")
        try:
            options[name] = ast.literal_eval({"true": "True", "false": "False", "null": "None"}.get(text, text))
        except (ValueError, SyntaxError):
            options[name] = text
    return options


def find_local_modules(context: click.Context, parameter: click.Parameter, given: object) -> object:
    sys.path.insert(0, os.getcwd())  # as `python -m` does, for the modules that envs and policies name
    return given


env_options_option = click.option(
    "--option",
    "-o",
    "env_options",
    multiple=True,
    metavar="NAME=VALUE",
    callback=parse_options,
    help="A keyword for the env: a Python literal, or else text. Repeatable.",
)


def env_arguments(command: Callable[..., None]) -> Callable[..., None]:
    return click.argument("env_id", callback=find_local_modules)(env_options_option(command))


def parse_policy(given: str) -> str | dict[str, str]:
    """POLICY, or PLAYER=POLICY as a dict. A folder's own name may have that sign in it too."""
    player, equals, policy = ("", "", given) if os.path.isdir(given) or "=" not in given else given.partition("=")
    if os.path.isdir(os.path.expanduser(policy)):
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # more only slow so small a network, here and in workers
    elif policy not in ("random", "scripted") and ":" not in policy:
        kinds = "random, scripted, module:function or a folder that train wrote"
        raise click.BadParameter(f"{given!r}: expected {kinds}, or PLAYER= before one of those")
    return {player: policy} if equals else policy


def parse_policies(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[Any]:
    return [*map(parse_policy, given)]


def _one_policy(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> object:
    policies = parse_policies(context, parameter, given)
    by_player = {player: policy for each in policies if isinstance(each, dict) for player, policy in each.items()}
    if len(policies) > max(len(by_player), 1):
        raise click.BadParameter("give one POLICY, or PLAYER=POLICY once for each player")
    return by_player or (policies[0] if policies else None)


def policy_option(*names: str, default: str | None = None, **options: Any) -> Callable[[_Command], _Command]:
    """An option, by default `--policy`, that takes one policy, or one for each player."""
    options |= {"default": [default] if default else [], "metavar": "[PLAYER=]POLICY"}
    return click.option(*(names or ("--policy", "-p")), multiple=True, callback=_one_policy, **options)


def parse_positions(context: click.Context, parameter: click.Parameter, given: str | None) -> list[int] | None:
    return None if given is None else [click.INT(part, parameter, context) for part in given.split(",")]
