"""Turning the path that a user gives into one on the local file system."""

import os
import re
from pathlib import Path

from entityspec.errors import RecordingError, show

# One slash is enough, because `Path` drops the second. A scheme of one letter would be a Windows drive.
_URL = re.compile(r"[a-zA-Z][\w+.-]+(::[\w+.-]+)*:[/\\]")


def local_path(path: str | os.PathLike[str]) -> Path:
    """The absolute path, with `~` expanded. Raises `RecordingError` for a URL."""
    # The path objects of cloud libraries print as their URL, but may convert to the path of a local cache.
    if _URL.match(str(path)) or _URL.match(os.fspath(path)):
        raise RecordingError(
            f"{show(str(path))} is a URL, and only paths on a file system are supported "
            "(give a local or mounted folder, and copy its files to or from the URL)"
        )
    return Path(path).expanduser().absolute()
