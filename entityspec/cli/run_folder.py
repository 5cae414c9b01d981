"""The folder of a training run: what it was given, its log, its policies, and what it needs to go on."""

import csv
import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from types import GenericAlias
from typing import Any, Self
from urllib.parse import quote

import safetensors.torch
from attrs import asdict, frozen

from entityspec.env.policies import PLAYERS_FOLDER
from entityspec.errors import SpecError, describe
from entityspec.nn import EntityPolicy
from entityspec.nn.checkpoint import write_whole
from entityspec.nn.optimizer import State

PLAN, LOG, STATE, BEST = "run.json", "progress.csv", "state.safetensors", "best"

Row = dict[str, float]

_FORMAT = 1


@frozen(kw_only=True)
class Plan:
    """What decides a run. Env options are Python literals as text, or None where they could be secrets."""

    env_id: str | None
    env_options: dict[str, str | None]
    seed: int
    settings: dict[str, Any]  # the trainer's
    network: dict[str, Any]
    start: str | None
    steps: int
    envs: int
    opponents: list[str]
    separate: bool
    eval_opponents: list[str]
    eval_episodes: int
    clone: str | None
    epochs: int
    hold_out: float
    tensorboard: bool
    versions: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """The plan of the run in `folder`, if there is one."""
        if not (path := folder / PLAN).is_file():
            return None
        try:
            stored = dict(json.loads(path.read_bytes()))
            if stored.pop("format") != _FORMAT:
                raise ValueError("it was written by a later release")
            plan = cls(**stored)
            for name, kind in cls.__annotations__.items():
                outer: Any = kind.__origin__ if type(kind) is GenericAlias else kind
                if not isinstance(stored[name], outer):
                    raise ValueError(f"{name} has the wrong type")
            return plan
        except (ValueError, TypeError, KeyError) as error:
            raise SpecError(
                f"{path} cannot be read: {describe(error)} (mend it, or remove it and use --start)"
            ) from None

    def write(self, folder: Path) -> None:
        write_whole(folder / PLAN, json.dumps({"format": _FORMAT, **asdict(self)}, indent=2).encode())


def folder_of(folder: Path, player: str) -> Path:
    """Where a player's own policy is. One for all players, whose name is "", is in the folder itself."""
    return folder / PLAYERS_FOLDER / quote(player, safe="").replace(".", "%2E") if player else folder


def save_policies(folder: Path, policies: Mapping[str, EntityPolicy]) -> None:
    for player, policy in policies.items():
        policy.save(folder_of(folder, player))


def write_state(folder: Path, state: State) -> None:
    """One file holds the weights with the rest, so a run that is killed never has parts of two saves."""
    tensors = {name: each.detach().cpu().contiguous().clone() for name, each in state.items()}
    write_whole(folder / STATE, safetensors.torch.save(tensors))


def read_state(folder: Path) -> State | None:
    try:
        return safetensors.torch.load((folder / STATE).read_bytes()) if (folder / STATE).is_file() else None
    except safetensors.SafetensorError as error:
        raise SpecError(f"{folder / STATE} cannot be read: {describe(error)} (go on with --start)") from None


def write_log(folder: Path, first_columns: list[str], rows: list[Row]) -> None:
    columns = dict.fromkeys([*first_columns, *(name for row in rows for name in row)])
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    try:
        write_whole(folder / LOG, text.getvalue().encode(errors="backslashreplace"))
    except PermissionError:  # Windows refuses while a spreadsheet shows the file, which should not end a run
        warnings.warn(f"{folder / LOG} cannot be replaced, and falls behind (close what has it open)", stacklevel=1)


def read_log(folder: Path, steps: int) -> list[Row]:
    """The rows up to `steps`. Any later ones are of work that was lost."""
    if not (steps and (path := folder / LOG).is_file()):
        return []
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = [{name: _number(text) for name, text in row.items() if text} for row in csv.DictReader(file)]
        return [row for row in rows if row["steps"] <= steps]
    except (ValueError, TypeError, KeyError, AttributeError, csv.Error) as error:
        raise SpecError(f"{path} cannot be read: {describe(error)} (mend or remove it)") from None


def _number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)
