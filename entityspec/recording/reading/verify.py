"""Checking every byte of a dataset."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from attrs import frozen

from entityspec.recording.format.frames import Damage
from entityspec.recording.format.index import ENDED
from entityspec.recording.reading.opening import Place, StorageOptions, open_catalogs
from entityspec.recording.reading.repeats import without_repeats
from entityspec.recording.reading.sources import Source, Sources


@frozen
class Verification:
    """The counts are of what `open_dataset(path, salvage=True)` gives.

    An unsealed file is still being written, or its writer crashed, or it is of format 1 and was cut short. That is
    not damage: it reads as the episodes before its end.
    """

    files: int
    episodes: int
    incomplete: int
    duplicates: int  # repeats of an episode or of its start, which readers leave out
    steps: int
    unsealed: list[Path]
    damage: list[Damage]

    @property
    def ok(self) -> bool:
        """Whether nothing is damaged, so that `open_dataset` gives every episode without `salvage`."""
        return not self.damage


def verify_dataset(path: Place | Iterable[Place], *, storage_options: StorageOptions = None) -> Verification:
    """Read and decode every frame, and report what is unsealed or damaged."""
    (catalog,) = open_catalogs(path, storage_options, thorough=True)
    episodes = np.empty(0, np.int64)
    if catalog.files or not catalog.damage:  # with neither, `schema` raises as it does for `open_dataset`
        episodes = without_repeats(Sources([Source(catalog)], catalog.schema))
    return Verification(
        files=catalog.file_count,
        episodes=len(episodes),
        incomplete=int((catalog.flags[episodes] & ENDED == 0).sum()),
        duplicates=len(catalog.lengths) - len(episodes),
        steps=int(catalog.lengths[episodes].sum()),
        unsealed=catalog.unsealed,
        damage=catalog.damage,
    )
