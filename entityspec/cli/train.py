"""`entityspec train`."""

import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import click
import numpy as np
from attrs import fields_dict
from gymnasium.vector import VectorEnv

from entityspec import nn, open_dataset
from entityspec.cli import terminal
from entityspec.env.makers import vector_env_of
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.errors import suggest
from entityspec.spec.declaration import parameters_of

_PLOT_COLUMNS, _PLOT_ROWS = 60, 10
_SECONDS_BETWEEN_SAVES = 60


class _Training:
    """A run in progress. It is saved as it goes and however it ends, so that stopping it loses little or nothing."""

    def __init__(self, policy: nn.EntityPolicy, out: Path, measure: str) -> None:
        self.policy, self.out, self.measure = policy, out, measure  # `measure` is "return" or "loss"
        self.steps = 0
        self.curve: dict[int, list[float]] = {}  # by the number of steps so far, what was measured since the last entry
        self._saved_at = time.monotonic()

    def __enter__(self) -> Self:
        self.out.mkdir(parents=True, exist_ok=True)  # so that a folder which cannot be made costs no training
        return self

    def __exit__(self, error_type: object, *more: object) -> None:
        if self.steps:  # or else the folder stays empty, and the command can be repeated
            self._save()
            if error_type:
                kept = f"The policy so far is in {self.out}, and --start goes on from it."
                click.echo(f"Stopped after {terminal.counted(self.steps, 'step')}. {kept}", err=True)

    def by_ppo(self, games: VectorEnv[Any, Any, Any], steps: int, settings: nn.PPOSettings, seed: int) -> None:
        def progress(now: nn.Progress) -> None:
            self.curve[now.steps] = now.returns
            advance(min(self._reach(now.steps), steps))

        with terminal.progress_bar("Steps", steps) as advance:
            nn.train_ppo(self.policy, games, steps, settings=settings, seed=seed, progress=progress)

    def by_cloning(self, folder: str, epochs: int, seed: int) -> None:
        data = open_dataset(folder, spec=self.policy.spec)
        with terminal.progress_bar("Steps", epochs * data.total_steps) as advance:
            losses = nn.clone_behaviour(
                self.policy, data, epochs, seed=seed, progress=lambda steps: advance(self._reach(steps))
            )
        self.curve = {epoch * data.total_steps: [loss] for epoch, loss in enumerate(losses, 1)}

    def _reach(self, steps: int) -> int:
        self.steps = steps
        if time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            self._save()
        return steps

    def _save(self) -> None:
        self.policy.save(self.out)
        lines = [f"{steps},{np.mean(values)},{len(values)}\n" for steps, values in self.curve.items() if values]
        (self.out / "progress.csv").write_text("".join([f"steps,mean_{self.measure},count\n", *lines]), "utf-8")
        self._saved_at = time.monotonic()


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
        spec = core.entity_spec
        policy = nn.EntityPolicy(spec, **network) if start is None else nn.EntityPolicy.load(start, spec)
        with _Training(policy.to(device), out, "loss" if clone else "return") as training:
            if clone:
                training.by_cloning(clone, epochs, seed)
            else:
                training.by_ppo(games, steps, ppo, seed)
    _report(training, seed, time.perf_counter() - began, as_json)


def _split(settings: Mapping[str, Any], takes_network: bool, takes_ppo: bool) -> tuple[dict[str, Any], nn.PPOSettings]:
    """Share the values of `--set` out between the network and PPO."""
    network = [name for name in parameters_of(nn.EntityPolicy) if name != "spec" and takes_network]
    ppo = [name for name in fields_dict(nn.PPOSettings) if takes_ppo]
    for name in settings:
        if name not in network + ppo:
            raise click.UsageError(f"--set {name} does not apply to this run ({suggest(name, network + ppo)})")
    options = {name: value for name, value in settings.items() if name in network}
    return options, nn.PPOSettings(**{name: value for name, value in settings.items() if name in ppo})


def _report(training: _Training, seed: int, seconds: float, as_json: bool) -> None:
    out, measure, steps, entries = training.out, training.measure, training.steps, list(training.curve.values())
    parts = np.array_split(range(len(entries)), min(len(entries), _PLOT_COLUMNS))
    columns = [[value for number in part for value in entries[number]] for part in parts]
    means = [float(np.mean(column)) if column else None for column in columns]
    last = next((mean for mean in reversed(means) if mean is not None), None)
    if as_json:
        terminal.json({"path": str(out), "seed": seed, "steps": steps, f"last_{measure}": last, "seconds": seconds})
        return
    if last is not None:
        terminal.lines(f"Mean {measure}\n{plot(means, f'{steps:,} steps')}")
    ending = "No episode ended" if last is None else f"Last mean {measure} {terminal.number(last)}"
    terminal.lines(f"Trained for {steps:,} steps in {seconds:.0f} s, and saved {out}. {ending}, seed {seed}.")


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
