"""`entityspec manifest`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from entityspec.cli import terminal
from entityspec.env.makers import batch_maker_of, entity_spec_of, maker_of
from entityspec.errors import SpecError
from entityspec.manifest import write_manifest
from entityspec.spec import Spec


def spec_of(source: str, env_options: Mapping[str, object]) -> Spec:
    """That of an env's id, or of a file of a spec's JSON."""
    if source.lower().endswith(".json"):
        if env_options:
            raise SpecError(f"{source} is a spec and no env, so it takes no options (leave out -o)")
        return Spec.from_json(Path(source).read_bytes())
    make = batch_maker_of(source, env_options, 1) or maker_of(source, env_options)
    with closing(make()) as env:
        return entity_spec_of(env, "name an entity env, or a .json file that Spec.to_json wrote")


def run(source: str, env_options: Mapping[str, object], out: Path, cases: int, seed: int) -> None:
    write_manifest(spec_of(source, env_options), out, cases=cases, seed=seed)
    terminal.lines(f"Wrote a manifest and {terminal.counted(cases, 'test case')} to {out}")
