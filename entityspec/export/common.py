"""What all exports share."""

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from entityspec.errors import RecordingError
from entityspec.recording import Dataset
from entityspec.spec.arrays import Array, DType
from entityspec.tree import common_dtype

_DRAFT = ".partial-"
_IGNORED = (_DRAFT, "lost+found")  # what a killed export leaves, and what a new volume comes with


class Export(NamedTuple):
    """What an export wrote. `notes` has a line for each thing that the format could not hold as it was."""

    path: Path
    episodes: int
    steps: int
    notes: list[str]


def require_episodes(data: Dataset) -> None:
    if not isinstance(data, Dataset):
        raise RecordingError(f"cannot export a {type(data).__name__}: expected a Dataset (call open_dataset first)")
    if not len(data):
        raise RecordingError(f"there are no episodes to export in this view of {data.path}")


def source_notes(data: Dataset) -> list[str]:
    """What an export of this dataset must say about it, since the export will not show it."""
    return [f"{path} is unsealed: it is still being written, or its writer crashed" for path in data.unsealed]


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `path` only once it is whole."""
    try:
        exists = path.exists()
        if exists and not (path.is_dir() and all(child.name.startswith(_IGNORED) for child in path.iterdir())):
            raise RecordingError(f"{path} exists already (remove it, or export under another name)")
        # An empty folder may be a mounted volume, whose parent is read-only or on a smaller disk.
        draft = (path if exists else path.parent) / f"{_DRAFT}{secrets.token_hex(4)}"
        draft.mkdir(parents=True)
    except OSError as error:
        raise RecordingError(f"cannot export into {path}: {error} (give a writable folder)") from error
    try:
        yield draft
        if path.exists():  # an empty folder, which may be a mount or someone's working directory
            for child in draft.iterdir():
                shutil.move(child, path)
        else:
            draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def number_dtype(arrays: Sequence[Array]) -> DType | None:
    """A dtype that holds these numbers exactly, if there is one. Bools do not mix with other numbers."""
    dtype = common_dtype(arrays)
    return dtype if dtype.kind in "biufc" and len({array.dtype == bool for array in arrays}) == 1 else None


class Names:
    """Hands out names that differ even for readers and file systems that ignore case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._repeats: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name, folded = wanted, wanted.casefold()
        while name.casefold() in self._taken:
            self._repeats[folded] = self._repeats.get(folded, 1) + 1
            name = f"{wanted}_{self._repeats[folded]}"
        self._taken.add(name.casefold())
        return name
