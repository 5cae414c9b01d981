"""A manifest and its test cases as the two files of a folder."""

import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from entityspec.errors import SpecError, show
from entityspec.manifest.cases import cases_of
from entityspec.manifest.description import FORMAT, VERSION, manifest_of
from entityspec.spec import Spec

MANIFEST_FILE, CASES_FILE = "manifest.json", "cases.json"


def write_manifest(spec: Spec, folder: str | os.PathLike[str], *, cases: int = 32, seed: int = 0) -> None:
    """Write manifest.json and cases.json into a folder, in place of any earlier pair.

    Raises `SpecError` if that would replace an exported policy's manifest, or files of something else.
    """
    folder = Path(folder)
    files = {MANIFEST_FILE: manifest_of(spec), CASES_FILE: cases_of(spec, cases, seed=seed)}
    check_replaceable(folder, files[MANIFEST_FILE])
    write_files(folder, files)


def check_replaceable(folder: Path, keys: Collection[str], *others: str) -> None:
    """Files of our names, and of these `others`, may only be replaced beside a manifest that has no further keys."""
    if any((folder / name).exists() for name in (MANIFEST_FILE, CASES_FILE, *others)):
        with suppress(SpecError):
            if read_manifest(folder).keys() <= set(keys):
                return
        policy = "" if "graph" in keys else "an exported policy, or "
        raise SpecError(f"{folder} holds {policy}other files of these names (give another folder)")


def write_files(folder: Path, files: Mapping[str, object]) -> None:
    """Write bytes, or else JSON. No file is replaced before all the new ones are whole."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        layout: Any = {"indent": 1} if name == MANIFEST_FILE else {"separators": (",", ":")}
        content = data if isinstance(data, bytes) else f"{json.dumps(data, **layout)}\n".encode()
        (folder / f".{name}.partial").write_bytes(content)
    for name in files:
        (folder / f".{name}.partial").replace(folder / name)


def read_manifest(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The manifest in a folder. `Spec.from_dict(manifest["spec"])` is its spec. This never runs anything.

    Raises `SpecError` if it is missing, is no manifest, or is of a newer version.
    """
    path = Path(folder, MANIFEST_FILE)
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise SpecError(f"{path} cannot be read: {error} (write or export it again)") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise SpecError(f"{path} is no {FORMAT} (give a folder that entityspec wrote)")
    if type(version := manifest.get("version")) is not int or not 1 <= version <= VERSION:
        raise SpecError(
            f"{path} has the version {show(version)}, and this release reads {VERSION} (upgrade entityspec)"
        )
    return manifest
