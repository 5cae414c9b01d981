"""The `entityspec` command."""

from entityspec.cli.commands import main

__all__ = ["main"]
