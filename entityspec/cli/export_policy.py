"""`entityspec export-policy`."""

from collections.abc import Mapping
from pathlib import Path

from entityspec.cli import terminal
from entityspec.cli.manifest import spec_of
from entityspec.env.policies import PLAYERS_FOLDER, imported
from entityspec.errors import SpecError, show
from entityspec.nn import EntityPolicy
from entityspec.observer import Observer


def run(
    checkpoint: Path, out: Path, env_id: str | None, env_options: Mapping[str, object], observer: str | None, cases: int
) -> None:
    """A run in which each player trained its own policy gives a folder for each, laid out as in the run."""
    reader = None if observer is None else _observer_of(observer)
    spec = spec_of(env_id, env_options) if env_id else reader.spec if reader else None
    for folder in sorted(checkpoint.glob(f"{PLAYERS_FOLDER}/*/")) or [checkpoint]:
        target = out / folder.relative_to(checkpoint)
        EntityPolicy.load(folder, spec).export(target, observer=reader, cases=cases)
        terminal.lines(f"Wrote a checked graph, a manifest and {terminal.counted(cases, 'test case')} to {target}")


def _observer_of(source: str) -> Observer:
    if ":" not in source or Path(source).is_file():
        return Observer.from_json(Path(source).read_bytes())
    if not isinstance(found := imported(source, "observer"), Observer):
        raise SpecError(f"{source} = {show(found)}: expected an Observer")
    return found
