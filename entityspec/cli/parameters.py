"""The arguments and options that several commands share, and how their values are read."""

import ast
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click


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


def _env_id(context: click.Context, parameter: click.Parameter, given: str) -> str:
    sys.path.insert(0, os.getcwd())  # as `python -m` does, for the modules that envs and policies name
    return given


def env_arguments(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--option",
        "-o",
        "env_options",
        multiple=True,
        metavar="NAME=VALUE",
        callback=parse_options,
        help="A keyword for the env: a Python literal, or else text. Repeatable.",
    )(command)
    return click.argument("env_id", callback=_env_id)(command)


def parse_policy(context: click.Context, parameter: click.Parameter, given: str | None) -> object:
    if given in (None, "random", "scripted") or (":" in given and not os.path.isdir(given)):
        return given
    if not os.path.isdir(given):
        raise click.BadParameter(f"{given!r}: expected random, scripted, module:function or a folder that train wrote")
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # more only slow so small a network, here and in workers
    return given


policy_option = partial(click.option, "--policy", "-p", callback=parse_policy)


def parse_positions(context: click.Context, parameter: click.Parameter, given: str | None) -> list[int] | None:
    return None if given is None else [click.INT(part, parameter, context) for part in given.split(",")]
