"""A manifest and its test cases as the two files of a folder."""

import json
import os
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
    if any((folder / name).exists() for name in files):
        try:
            is_plain = read_manifest(folder).keys() <= files[MANIFEST_FILE].keys()
        except SpecError:
            is_plain = False
        if not is_plain:
            raise SpecError(f"{folder} holds an exported policy, or other files of these names (give another folder)")
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        text = json.dumps(data, indent=1) if name == MANIFEST_FILE else json.dumps(data, separators=(",", ":"))
        (partial := folder / f".{name}.partial").write_text(text + "\n", "utf-8")
        partial.replace(folder / name)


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
