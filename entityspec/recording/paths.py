"""Turning the path that a user gives into one on the local file system."""

import os
import re
from pathlib import Path

from entityspec.errors import RecordingError, show

# One slash is enough, because `Path` drops the second. A scheme of one letter would be a Windows drive.
_URL = re.compile(r"[a-zA-Z][\w+.-]+(::[\w+.-]+)*:[/\\]")
# A user and a password, in which people leave "/" and "@" unescaped; and a query, which may hold a signature.
_CREDENTIALS = re.compile(r"""(?<=://)([^/\s'":]*:(?!:)((?!::)[^\s'"])*|[^/\s'"]*)(?=@)""")
_QUERY = re.compile(r"""(://[^\s?'"]*\?)((?!::)[^\s'"])+""")


def url_of(path: str | os.PathLike[str]) -> str | None:
    """The URL that `path` stands for, or None if it is on the local file system."""
    # The path objects of cloud libraries print as their URL, but may convert to the path of a local cache.
    if not _URL.match(text := str(path)) and not _URL.match(text := os.fspath(path)):
        return None
    return text if "://" in text else re.sub(r":[/\\]", "://", text, count=1)


def without_secrets(text: str, url: str | None = None) -> str:
    """A URL, or a message about `url`, with "***" for every user, password and query."""
    # Clients also quote parts of the URL, and its own password may have characters that end one in a message.
    for part in (url or text).split("::"):
        authority, _, query = part.partition("://")[2].partition("?")
        for secret in filter(None, [query, *re.findall(r"^[^/]*?:(.{4,})@", authority)]):
            text = text.replace(secret, "***")
    return _QUERY.sub(r"\1***", _CREDENTIALS.sub("***", text))


def local_path(path: str | os.PathLike[str]) -> Path:
    """The absolute path, with `~` expanded. Raises `RecordingError` for a URL."""
    if url := url_of(path):
        raise RecordingError(
            f"{show(without_secrets(url))} is a URL, and this needs a path on a file system "
            "(give a local or mounted folder; open_dataset and a dataset's save copy from and to a URL)"
        )
    return Path(path).expanduser().absolute()
