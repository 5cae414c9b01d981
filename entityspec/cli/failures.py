"""Errors and warnings as one line each."""

import warnings
from typing import Any

import click

from entityspec.errors import EntitySpecError


def printable(text: object) -> str:
    """Names and infos come from files, and must not be able to steer the terminal."""
    text = str(text)
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def one_line(text: object) -> str:
    return printable(" ".join(str(text).split()))


def describe(error: Exception) -> str:
    import traceback

    if isinstance(error, EntitySpecError | OSError | ImportError) or type(error).__module__ == "gymnasium.error":
        return one_line(error).replace("open_dataset(..., salvage=True)", "--salvage")
    # Most likely it comes from the user's env or policy.
    place = traceback.extract_tb(error.__traceback__)[-1]
    remedy = "entityspec --traceback ... shows more"
    return one_line(f"{type(error).__name__}: {error} (at {place.filename}:{place.lineno}; {remedy})")


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    click.echo(f"Warning: {one_line(click.unstyle(str(message))).removeprefix('WARN: ')}", err=True)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except click.UsageError as error:
            brief = click.ClickException(one_line(error.format_message()))
            brief.exit_code = error.exit_code  # type: ignore[misc]
            raise brief from None
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            raise click.ClickException(describe(error)) from None
