"""What a run of `entityspec train` is to do, from its command line and from the run that it goes on from."""

import ast
import os
import platform
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
from attrs import asdict, evolve, fields_dict

from entityspec import nn
from entityspec.cli.failures import printable
from entityspec.cli.run_folder import BEST, Plan
from entityspec.env.policies import PLAYERS_FOLDER
from entityspec.errors import show, suggest
from entityspec.nn.cloning import BATCH_SIZE, LEARNING_RATE
from entityspec.recording.format.keywords import safe_keywords
from entityspec.spec.declaration import parameters_of

_MAY_CHANGE = ("steps", "epochs", "tensorboard")  # when a run is resumed
_OF_PPO, _OF_CLONING = (
    ("steps", "envs", "opponents", "separate", "eval_episodes", "eval_opponents"),
    ("epochs", "hold_out"),
)


def asked_plan(options: dict[str, Any]) -> Plan:
    """The command line as a plan, still without its env options. Folders are absolute, for `--resume` elsewhere."""
    values = {name: value for name, value in options.items() if name in fields_dict(Plan)}
    del values["env_options"]
    values |= {name: values[name] and os.path.abspath(values[name]) for name in ("start", "clone")}
    values |= {name: [*values[name]] for name in ("opponents", "eval_opponents")}
    values["seed"] = secrets.randbelow(10**6) if values["seed"] is None else values["seed"]
    versions = {name: version(name) for name in ("entityspec", "gymnasium", "numpy", "torch")}
    return Plan(**values, env_options={}, network={}, versions={"python": platform.python_version(), **versions})


def check_applies(plan: Plan, given: Collection[str]) -> None:
    for name in _OF_PPO if plan.clone else _OF_CLONING:
        if name in given:
            flag = name.replace("_", "-").replace("opponents", "opponent")
            remedy = "--epochs sets the length of --clone" if plan.clone else "it needs --clone; PPO has --set epochs=N"
            raise click.UsageError(f"--{flag} does not apply to this run ({remedy})")


def new_plan(asked: Plan, given: Collection[str]) -> Plan:
    """With `--set` shared out between the network and the trainer, and with the settings of the run at `--start`."""
    usual = {"batch_size": BATCH_SIZE, "learning_rate": LEARNING_RATE} if asked.clone else asdict(nn.PPOSettings())
    network = [name for name in parameters_of(nn.EntityPolicy) if name != "spec" and not asked.start]
    for name in asked.settings:
        if name not in (known := [*network, *usual]):
            raise click.UsageError(f"--set {name} does not apply to this run ({suggest(name, known)})")
    before = _run_around(Path(asked.start)) if asked.start else None
    if before and bool(before.clone) == bool(asked.clone):
        usual |= {name: value for name, value in before.settings.items() if name in usual}
        asked = asked if "envs" in given else evolve(asked, envs=before.envs)
        left = [f"-o {name}" for name in before.env_options if "env_options" not in given]
        left += [f"--opponent {name}" for name in before.opponents if "opponents" not in given]
        if left:
            click.echo(f"The run at --start had {printable(', '.join(left))}, and this one has not.", err=True)
    settings = usual | {name: value for name, value in asked.settings.items() if name in usual}
    return evolve(asked, settings=settings, network={k: v for k, v in asked.settings.items() if k not in usual})


def _run_around(folder: Path) -> Plan | None:
    """The plan of the run that wrote a policy: its latest, its best, or that of one of its players."""
    folder = folder.parent.parent if folder.parent.name == PLAYERS_FOLDER else folder
    return Plan.read(folder) or (Plan.read(folder.parent) if folder.name == BEST else None)


def resumed_plan(stored: Plan, asked: Plan, given: Collection[str]) -> Plan:
    """The stored plan. What the command line repeats must agree with it, and only the command line may name code."""
    for name in sorted(fields_dict(Plan).keys() & {*given} - {*_MAY_CHANGE, "settings", "env_options"}):
        _require_same(name, getattr(stored, name), getattr(asked, name))
    for name, value in asked.settings.items():
        _require_same(name, (stored.settings | stored.network).get(name), [*value] if type(value) is tuple else value)
    named = {"env_id": [stored.env_id or ""], "opponents": stored.opponents, "eval_opponents": stored.eval_opponents}
    for name, values in named.items():
        if name not in given and (code := [each for each in values if ":" in each]):
            place = "before the folder" if name == "env_id" else f"with --{name.replace('_', '-').removesuffix('s')}"
            raise click.UsageError(
                f"the run imports {show(code[0])}, and only the command line may name code (give it again, {place})"
            )
    return evolve(stored, **{name: getattr(asked, name) for name in _MAY_CHANGE if name in given})


def resumed_env_options(stored: Plan, given: Mapping[str, object]) -> dict[str, object]:
    options = {name: ast.literal_eval(text) for name, text in stored.env_options.items() if text is not None}
    for name in {*given, *stored.env_options}:
        if name in options or name not in stored.env_options:
            _require_same(f"-o {name}", options.get(name), given.get(name, options.get(name)))
        elif name not in given:
            raise click.UsageError(f"the run did not store -o {name}, which could be a secret (give it again)")
    return options | dict(given)


def with_env_options(plan: Plan, options: Mapping[str, object], keep: Collection[str]) -> Plan:
    """Call this once the env is made, since its code says which texts are public."""
    stored: dict[str, str | None] = dict.fromkeys(options)
    for name in safe_keywords(options, plan.env_id, keep):
        with suppress(ValueError):  # it is no literal, as infinity is not
            ast.literal_eval(text := repr(options[name]))
            stored[name] = text
    return evolve(plan, env_options=stored)


def _require_same(name: str, stored: object, asked: object) -> None:
    if stored != asked:
        had = f"no {name}" if stored is None else f"{name} = {show(stored)}"
        raise click.UsageError(f"the run has {had}, which --resume keeps (to change it, use --start and a new folder)")
