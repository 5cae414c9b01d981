"""`entityspec view`: one web page that holds its own data, style and script."""

from entityspec.cli.viewer.page import write_page

__all__ = ["write_page"]
