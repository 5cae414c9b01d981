"""Errors and warnings as one line each."""

import io
import sys
import warnings

import click

from entityspec import errors


def printable(text: object) -> str:
    """Escape control characters. Names and infos come from files, and must not be able to steer the terminal."""
    text = str(text)
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def one_line(text: object) -> str:
    return printable(" ".join(str(text).split()))


def describe(error: Exception) -> str:
    origin = errors.note_origin(error)
    if errors.explains_itself(error):
        return one_line(f"{error} ({origin})" if origin else error)
    # Most likely it comes from the user's env or policy.
    return one_line(f"{errors.describe(error)} ({origin}; entityspec --traceback ... shows more)")


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    click.echo(f"Warning: {one_line(click.unstyle(str(message))).removeprefix('WARN: ')}", err=True)


class Commands(click.Group):
    """Lists its commands in the order of their definition, and prints each error and warning as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        if isinstance(sys.stdout, io.TextIOWrapper):  # names may have characters that its encoding lacks
            sys.stdout.reconfigure(errors="backslashreplace")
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
