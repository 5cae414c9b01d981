"""`entityspec check`."""

import pkgutil
import sys
import tempfile
from typing import Any

import click

from entityspec.cli import terminal
from entityspec.cli.failures import without_transform
from entityspec.testing import CheckFailure, check_env


def run(
    env_id: str,
    env_options: dict[str, Any],
    episodes: int,
    policy: str,
    invariant: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    from hypothesis.configuration import set_hypothesis_home_dir
    from hypothesis.errors import InvalidArgument

    if invariant is not None:
        try:
            options["invariant"] = pkgutil.resolve_name(invariant)
        except (ImportError, AttributeError, ValueError) as error:
            raise click.BadParameter(f"{invariant!r} cannot be imported: {error}", param_hint="--invariant") from None
    try:
        with tempfile.TemporaryDirectory() as home, terminal.progress_bar("Checking", None, keep=False):
            set_hypothesis_home_dir(home)  # or it leaves a cache in the working directory
            check_env(env_id, env_options=env_options, policy=policy, max_examples=episodes, **options)
    except CheckFailure as failure:
        _report(failure, env_id, as_json)
        sys.exit(1)
    except InvalidArgument as error:
        raise click.UsageError(str(error)) from None
    finally:
        set_hypothesis_home_dir(None)
    if as_json:
        terminal.json({"ok": True})
    else:
        terminal.lines(f"{env_id} passed: no fault in up to {terminal.counted(episodes, 'generated episode')}.")


def _report(failure: CheckFailure, env_id: str, as_json: bool) -> None:
    failure.problem = without_transform(failure.problem, "--skip recording leaves this check out")
    if as_json:
        facts = {name: getattr(failure, name) for name in ("check", "problem", "seed", "actions", "reproduction")}
        terminal.json({"ok": False, **facts})
    else:
        terminal.lines(f"{env_id}: {failure}")
