"""`entityspec check`."""

import pkgutil
import sys
import tempfile
from typing import Any

import click

from entityspec.cli import terminal
from entityspec.testing import CheckFailure, check_env


def run(env_id: str, episodes: int, as_json: bool, **options: Any) -> None:
    # These come after `entityspec.testing`, which names the extra to install if Hypothesis is absent.
    from hypothesis.configuration import set_hypothesis_home_dir
    from hypothesis.errors import InvalidArgument

    for name in ("invariant", "view_rule"):
        try:
            options[name] = None if options[name] is None else pkgutil.resolve_name(options[name])
        except (ImportError, AttributeError, ValueError) as error:
            option = f"--{name.replace('_', '-')}"
            raise click.BadParameter(f"{options[name]!r} cannot be imported: {error}", param_hint=option) from None
    try:
        with tempfile.TemporaryDirectory() as home, terminal.progress_bar("Checking", None, keep=False):
            set_hypothesis_home_dir(home)  # or it leaves a cache in the working directory
            check_env(env_id, max_examples=episodes, **options)
    except CheckFailure as failure:
        if as_json:
            names = ("check", "problem", "seed", "actions", "reproduction")
            terminal.json({"ok": False} | {name: getattr(failure, name) for name in names})
        else:
            terminal.lines(f"{env_id}: {failure}")
        sys.exit(1)
    except InvalidArgument as error:
        raise click.UsageError(str(error)) from None
    finally:
        set_hypothesis_home_dir(None)
    if as_json:
        terminal.json({"ok": True})
    else:
        terminal.lines(f"{env_id} passed: no fault in up to {terminal.counted(episodes, 'generated episode')}.")
