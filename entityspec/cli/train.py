"""`entityspec train`."""

import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import numpy as np
from attrs import fields_dict

from entityspec import nn, open_dataset
from entityspec.cli import terminal
from entityspec.env.makers import vector_env_of
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.errors import suggest
from entityspec.spec.declaration import parameters_of
from entityspec.spec.spec import Spec

_PLOT_COLUMNS, _PLOT_ROWS = 60, 10


def run(
    env_id: str,
    env_options: dict[str, Any],
    out: Path,
    steps: int,
    envs: int,
    clone: str | None,
    epochs: int,
    start: str | None,
    seed: int | None,
    settings: dict[str, Any],
    device: str,
    threads: int,
    as_json: bool,
) -> None:
    import torch  # after `entityspec.nn`, which names the extra to install if it is absent

    if out.exists() and any(out.iterdir()):
        raise click.UsageError(f"{out} is not empty (name a new folder; --start {out} goes on from a policy there)")
    seed, began = secrets.randbelow(10**6) if seed is None else seed, time.perf_counter()
    torch.manual_seed(seed)
    torch.set_num_threads(threads)
    network, ppo = _split(settings, takes_network=start is None, takes_ppo=clone is None)
    with closing(vector_env_of(env_id, 1 if clone else envs, env_options)) as games:
        if not isinstance(core := games.unwrapped, BaseVectorEnv):
            raise click.UsageError(f"{env_id} has no spec to build a policy from (give an env of entityspec.register)")
        policy = _first_policy(core.entity_spec, start, network).to(device)
        out.mkdir(parents=True, exist_ok=True)  # so that a folder which cannot be made costs no training
        if clone:
            title, curve = "loss", _clone(policy, clone, epochs, seed)
        else:
            with terminal.progress_bar("Steps", steps) as advance:
                history = nn.train_ppo(
                    policy, games, steps, settings=ppo, seed=seed, progress=lambda now: advance(min(now.steps, steps))
                )
            title, curve = "return", dict(history)
    policy.save(out)
    lines = [f"{done},{np.mean(values)},{len(values)}\n" for done, values in curve.items() if values]
    (out / "progress.csv").write_text("".join([f"steps,mean_{title},count\n", *lines]), "utf-8")
    _report(out, title, curve, seed, time.perf_counter() - began, as_json)


def _split(settings: Mapping[str, Any], takes_network: bool, takes_ppo: bool) -> tuple[dict[str, Any], nn.PPOSettings]:
    network = [name for name in parameters_of(nn.EntityPolicy) if name != "spec" and takes_network]
    ppo = [name for name in fields_dict(nn.PPOSettings) if takes_ppo]
    for name in settings:
        if name not in network + ppo:
            raise click.UsageError(f"--set {name} does not apply to this run ({suggest(name, network + ppo)})")
    options = {name: value for name, value in settings.items() if name in network}
    return options, nn.PPOSettings(**{name: value for name, value in settings.items() if name in ppo})


def _first_policy(spec: Spec, start: str | None, options: Mapping[str, Any]) -> nn.EntityPolicy:
    return nn.EntityPolicy(spec, **options) if start is None else nn.EntityPolicy.load(start, spec)


def _clone(policy: nn.EntityPolicy, folder: str, epochs: int, seed: int) -> dict[int, list[float]]:
    data = open_dataset(folder, spec=policy.spec)
    with terminal.progress_bar("Steps", epochs * data.total_steps) as advance:
        losses = nn.clone_behaviour(policy, data, epochs, seed=seed, progress=advance)
    return {epoch * data.total_steps: [loss] for epoch, loss in enumerate(losses, 1)}


def _report(out: Path, title: str, curve: dict[int, list[float]], seed: int, seconds: float, as_json: bool) -> None:
    steps, values = list(curve), list(curve.values())
    parts = np.array_split(range(len(curve)), min(len(curve), _PLOT_COLUMNS))
    columns = [[value for number in part for value in values[number]] for part in parts]
    means = [float(np.mean(column)) if column else None for column in columns]
    last = next((mean for mean in reversed(means) if mean is not None), None)
    if as_json:
        terminal.json({"path": str(out), "seed": seed, "steps": steps[-1], f"last_{title}": last, "seconds": seconds})
        return
    if last is not None:
        terminal.lines(f"Mean {title}\n{plot(means, f'{steps[-1]:,} steps')}")
    ending = "No episode ended" if last is None else f"Last mean {title} {terminal.number(last)}"
    terminal.lines(f"Trained for {steps[-1]:,} steps in {seconds:.0f} s, and saved {out}. {ending}, seed {seed}.")


def plot(values: Sequence[float | None], end: str) -> str:
    """A line chart in plain text, stretched to its full width. None leaves a gap, and `end` labels the last value."""
    known = [value for value in values if value is not None]
    low, high = min(known), max(known)
    cells = [[" "] * _PLOT_COLUMNS for _ in range(_PLOT_ROWS)]
    for column in range(_PLOT_COLUMNS):
        if (value := values[column * len(values) // _PLOT_COLUMNS]) is not None:
            cells[round((high - value) / (high - low or 1) * (_PLOT_ROWS - 1))][column] = "*"
    labels = [terminal.number(high), *[""] * (_PLOT_ROWS - 2), terminal.number(low) * (low < high)]
    lines = [f"{label:>10} |{''.join(row)}".rstrip() for label, row in zip(labels, cells, strict=True)]
    return "\n".join([*lines, f"{'':10} +{'-' * _PLOT_COLUMNS}", f"{'0':>12}{end:>{_PLOT_COLUMNS}}"])
