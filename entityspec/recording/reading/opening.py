"""Finding the files of a dataset in folders and behind URLs, and grouping them by their spaces."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from entityspec.errors import RecordingError, show
from entityspec.recording.format.description import read_description, recordings_in
from entityspec.recording.paths import local_path, url_of
from entityspec.recording.reading.catalog import Catalog, require_damage

Place = str | os.PathLike[str]  # a folder, a file, or the URL of either
StorageOptions = Mapping[str, object] | None


def open_catalogs(
    places: Place | Iterable[Place], options: StorageOptions, *, thorough: bool, may_differ: bool = False
) -> list[Catalog]:
    """One catalog of all files, or with `may_differ` one for each of their schemas. All bear the first place's name."""
    given = [places] if isinstance(places, str | os.PathLike) else list(places)
    if not given:
        raise RecordingError(f"path = {show(places)}: expected one or more folders")
    listed = [_list(place, options) for place in given]
    files = [file for _, found in listed for file in found]
    return [Catalog(listed[0][0], thorough, group) for group in (_by_schema(files) if may_differ else [files])]


def _list(place: Place, options: StorageOptions) -> tuple[Path | str, Sequence[Any]]:
    """The place as messages name it, and its files, of which there must be some."""
    if url := url_of(place):
        from entityspec.recording.remote import RemoteFolder

        folder = RemoteFolder(url, options)
        if not (files := folder.files()):
            raise RecordingError(f"{folder} holds no *.esrec file (give the folder that was saved into)")
        return str(folder), files
    if not (paths := recordings_in(path := local_path(place))):
        inner = next(path.glob("[!.]*/*.esrec"), None)
        example = "" if inner is None else f", such as {inner.parent}"
        raise RecordingError(f"{path} holds no *.esrec file (give the folder that was recorded into{example})")
    return path, paths


def _by_schema(files: list[Any]) -> list[list[Any]]:
    groups: dict[bytes | None, list[Any]] = {}
    for path in files:
        try:
            with path.open("rb") as file:
                description, _ = read_description(file, path)
        except OSError as error:
            require_damage(path, error)
            description = None
        groups.setdefault(description.schema if description else None, []).append(path)
    unreadable = groups.pop(None, [])  # a catalog says what is wrong with them
    first, *others = groups.values() or [[]]
    return [first + unreadable, *others]
