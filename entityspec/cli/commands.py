"""The commands and their options. Each imports what it needs when it runs, so that `--help` is quick."""

from pathlib import Path

import click

from entityspec.cli import terminal
from entityspec.cli.failures import Commands

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="entityspec")
@click.option("--traceback", is_flag=True, help="Show where an error came from.")
def main(traceback: bool) -> None:
    """Record, look at and export episodes of reinforcement-learning envs."""


@main.command()
@click.argument("folder", type=PATH, required=False)
@click.option("--episodes", "-n", type=COUNT, default=200, help="How many to play.")
def demo(folder: Path | None, episodes: int) -> None:
    """Play MultiSnake, record it and check the recording.

    The recording is kept only if you give a FOLDER.
    """
    import shlex
    import tempfile

    from entityspec.cli.demo import run

    if folder is None:
        with tempfile.TemporaryDirectory() as temporary:
            run(Path(temporary), episodes)
        terminal.lines("\nTo keep a recording and watch it: entityspec demo runs/snake && entityspec view runs/snake")
    else:
        run(folder, episodes)
        terminal.lines(f"\nTo watch it: entityspec view {shlex.quote(str(folder))}")
