"""Finding the episodes that only repeat another, as a retried task or a file copied twice leaves behind."""

import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.errors import EntitySpecError, RecordingError
from entityspec.recording.format.frames import ReadFailure
from entityspec.recording.format.index import ENDED
from entityspec.recording.format.values import Unstorable, ValuePacker
from entityspec.recording.reading.catalog import Positions
from entityspec.recording.reading.episode import Episode
from entityspec.recording.reading.sources import Sources


def without_repeats(sources: Sources) -> Positions:
    """The numbers of the episodes that a dataset shows, in their recorded order.

    A repeat has the id, observations, actions and rewards of another episode, or is an unfinished start of
    them, as the sources show them. Only episodes that share an id are read.
    """
    keys = np.concatenate([source.catalog.keys_of(slice(None)) for source in sources.each])
    folded = np.sort(keys[:, 0] ^ keys[:, 1])
    if not (folded[1:] == folded[:-1]).any():  # a quick sign that every episode has an id of its own
        return np.arange(len(keys))
    complete = sources.flags & ENDED != 0
    # For each id, an episode comes before all that could repeat it: complete ones first, then the longest.
    order = np.lexsort((np.where(complete, 0, -sources.lengths), ~complete, *keys.T))
    bounds = np.flatnonzero(np.r_[True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1), True])
    shown = np.ones(len(order), bool)
    for group in np.flatnonzero(np.diff(bounds) > 1).tolist():
        numbers = order[bounds[group] : bounds[group + 1]].tolist()
        originals = _without_copies(sources, numbers)
        shown[numbers] = False
        shown[list(_different(sources, originals))] = True
    return np.flatnonzero(shown)


def _without_copies(sources: Sources, numbers: list[int]) -> list[int]:
    """Leave out episodes that are stored in the same bytes as an earlier one, which needs no decoding."""
    originals: dict[object, int] = {}
    for number in numbers:
        try:
            source, own_number = sources.locate(number)
            originals.setdefault((source, source.catalog.fingerprint(own_number)), number)
        except ReadFailure:
            raise
        except RecordingError:  # it stays, and raises when it is read
            originals[number] = number
    return list(originals.values())


def _different(sources: Sources, numbers: list[int]) -> Iterator[int]:
    """Those of these episodes, which share an id, that repeat no earlier one."""
    episodes = [Episode(*sources.locate(number)) for number in numbers]
    unfinished_lengths = sorted({len(episode) for episode in episodes if not episode.complete})
    lengths = Counter(map(len, episodes))
    seen_whole: set[bytes] = set()
    seen_starts: set[bytes] = set()
    for number in numbers:
        episode = Episode(*sources.locate(number))  # a new one, so that only one episode's steps are in memory
        stops = unfinished_lengths[: bisect_right(unfinished_lengths, len(episode) - 1)]
        if len(numbers) == 1 or (episode.complete and not stops and lengths[len(episode)] == 1):
            yield number
            continue
        try:
            digests = _digests(episode, [*stops, len(episode)])
        except ReadFailure:
            raise
        except (EntitySpecError, Unstorable):  # nothing shows that it is a repeat
            yield number
            continue
        if digests[-1] not in (seen_whole if episode.complete else seen_starts):
            seen_whole.add(digests[-1])
            seen_starts.update(digests)
            yield number


def _digests(episode: Episode, stops: Sequence[int]) -> list[bytes]:
    """For each of the rising `stops`, a digest of that many first steps. It does not depend on the other stops."""
    states, moves = tree.leaves(episode.observations), tree.leaves((episode.actions, episode.rewards))
    hashes: dict[object, Any] = defaultdict(hashlib.sha256)
    digests = []
    for start, stop in pairwise([0, *stops]):
        parts = [leaf[start + 1 if start else 0 : stop + 1] for leaf in states] + [leaf[start:stop] for leaf in moves]
        for position, part in enumerate(parts):
            for stream, data in enumerate(_as_bytes(part)):
                hashes[position, stream].update(data)
        summary = repr((stop, episode.rewards.shape[1:])).encode()
        digests.append(summary + hashlib.sha256(b"".join(each.digest() for each in hashes.values())).digest())
    return digests


def _as_bytes(leaf: Any) -> list[bytes]:
    """The values of a leaf as byte streams, which those of the following steps continue."""
    if isinstance(leaf, Ragged):
        return [*_as_bytes(leaf.lengths), *_as_bytes(leaf.values)]
    if isinstance(leaf, list) or leaf.dtype == object:
        pack = ValuePacker()
        return [b"".join(pack(value, "a value") for value in leaf)]
    # A later step may widen the dtype of a whole episode, so numbers are compared as float64 where that is exact.
    # Images are left as they are, since they would grow eightfold.
    is_image = leaf.dtype == np.uint8 and leaf.ndim > 2
    if is_image or leaf.itemsize > 8 or tree.too_big_for_floats(leaf):
        return [leaf.tobytes()]
    return [leaf.astype(np.float64).tobytes()]
