import contextlib
import io
import itertools
import struct
import tracemalloc
import zlib

import gymnasium as gym
import msgpack
import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec.recording.format import frames, index
from entityspec.recording.reading import listing
from tests.recording.helpers import BOX, TWO, assert_identical, contents, only_file, page_columns_past, write_counted
from tests.recording.test_golden import GOLDEN

pytestmark = pytest.mark.filterwarnings("ignore:salvaged")


class Small:
    """A file of three episodes, the second in two pieces, and what it holds. If `paged`, infos lie in pages."""

    def __init__(self, folder, paged):
        space = gym.spaces.Dict(rows=gym.spaces.Sequence(TWO, stack=True), text=gym.spaces.Text(3))
        with pytest.MonkeyPatch.context() as patch, es.Writer(folder, space, BOX) as writer:
            patch.setattr(index, "MAX_STEPS", 1)
            if paged:
                page_columns_past(35, patch)
            for number, length in enumerate([1, 2, 1]):
                writer.first_room = 1
                episode = writer.begin({"rows": [1], "text": "a"}, id=number, seed=number)
                for step in range(1, length + 1):
                    info = {"v": (np.float32(step), np.arange(2))}
                    episode.step([step, 0], {"rows": [0] * step, "text": "b"}, step, step == length, info=info)
        self.path = only_file(folder)
        self.bytes = self.path.read_bytes()
        self.contents = contents(es.open_dataset(folder))
        with self.path.open("rb") as file:
            found = list(frames.scan(file, self.path))
        self.frames = [header for header in found if header.kind != frames.PAGE]
        # Where each piece starts and ends, with its pages.
        self.pieces = [(first.end, then.end) for first, then in itertools.pairwise(self.frames) if then.steps == 1]
        assert (len(self.pieces), len(found) > len(self.frames)) == (4, paged)
        self.first_byte = self.frames[1].end if paged else 0  # to try; the descriptions need it only once
        self.unclosed = self.bytes[:16] + frames.OPEN + self.bytes[17:]  # as it was until its writer closed it

    def open(self, data, **options):
        self.path.unlink()  # as some file systems wait for the disk after overwriting
        self.path.write_bytes(data)
        return es.open_dataset(self.path.parent, **options)

    def assert_true(self, dataset):
        """Each episode is as it was written, or is the incomplete start of the second."""
        for found in contents(dataset):
            if found["ending"][:2] == (1, False):
                assert (found["id"], found["steps"][1].tolist()) == (1, [[1, 0]])
            else:
                assert_identical(found, self.contents[found["id"]])

    def forged(self, position, content=None, **fields):
        """The unsealed file with one frame changed, and its checksums made right."""
        header = self.frames[position]
        start = header.offset + frames.HEADER_BYTES
        payload = fields.pop(
            "payload", self.bytes[start : header.end] if content is None else zstandard.compress(content)
        )
        changed = header._replace(**{"size": len(payload), "checksum": zlib.crc32(payload)} | fields)
        raw = frames.checksummed(frames.HEADER.pack(frames.SYNC, *changed[2:]))
        return self.unclosed[: header.offset] + raw + payload + self.bytes[header.end : self.frames[-2].offset]

    def content(self, position):
        return frames.content_of(io.BytesIO(self.bytes), self.frames[position])


@pytest.fixture(scope="module", params=[False, True], ids=["inline", "paged"])
def small(tmp_path_factory, request):
    return Small(tmp_path_factory.mktemp("small"), request.param)


@pytest.mark.slow
def test_every_cut_of_an_open_file_gives_an_exact_prefix(small):
    for size in range(small.first_byte, len(small.bytes)):
        if size < small.frames[1].offset:
            with pytest.raises(es.RecordingError, match="stopped before it stored anything"):
                small.open(small.unclosed[:size])
            with pytest.raises(es.RecordingError, match="stopped before it stored anything"):
                es.verify_dataset(small.path)
            continue
        data = small.open(small.unclosed[:size])
        assert data.total_steps == sum(end <= size for _, end in small.pieces)
        assert data.unsealed == [small.path]
        assert "unsealed" in repr(data)
        small.assert_true(data)
        if size % 7 == 0:
            report = es.verify_dataset(small.path)
            assert (report.ok, report.unsealed) == (True, [small.path])


@pytest.mark.slow
def test_every_cut_of_a_closed_file_is_damage(small):
    for size in range(max(small.first_byte, 17), len(small.bytes)):
        with pytest.raises(es.RecordingError, match="was closed, and has since been cut short"):
            small.open(small.bytes[:size])
        if size % 7 == 0 and size >= small.frames[1].offset:
            assert not es.verify_dataset(small.path).ok
            salvaged = small.open(small.bytes[:size], salvage=True)
            assert salvaged.total_steps == sum(end <= size for _, end in small.pieces)
            small.assert_true(salvaged)


@pytest.mark.slow
@pytest.mark.parametrize("sealed", [True, False])
def test_no_flipped_byte_gives_wrong_data_or_goes_unseen(small, sealed):
    whole = small.bytes if sealed else small.unclosed[: small.frames[-2].offset]
    for position in range(small.first_byte, len(whole)):
        flipped = bytearray(whole)
        flipped[position] ^= 1 << position % 8
        with pytest.raises(es.RecordingError):
            contents(small.open(flipped))
        salvaged = small.open(flipped, salvage=True)
        hit = [start <= position < end for start, end in small.pieces]
        assert salvaged.total_steps == 4 - any(hit) - hit[1]  # a piece is no use without the one before it
        assert salvaged.damage
        small.assert_true(salvaged)


def test_damage_is_reported_with_its_place_and_can_be_left_behind(small, tmp_path):
    offset = small.frames[2].offset
    flipped = bytearray(small.bytes)
    flipped[offset + frames.HEADER_BYTES + 9] ^= 1
    data = small.open(flipped)
    with pytest.raises(es.RecordingError, match=f"esrec, byte {offset}: .*salvage=True"):
        contents(data[:1])
    assert_identical(contents(data[1:]), small.contents[1:])
    report = es.verify_dataset(small.path.parent)
    assert (report.ok, report.episodes, [each.offset for each in report.damage]) == (False, 2, [offset])
    assert "1 steps" in report.damage[0].problem
    with pytest.warns(UserWarning, match="salvaged around damage"):
        clean = small.open(flipped, salvage=True).save(tmp_path)
    assert es.verify_dataset(tmp_path).ok
    assert_identical(contents(clean), small.contents[1:])


def test_frames_that_are_missing_repeated_or_moved_are_noticed(small):
    starts = [header.offset for header in small.frames]
    parts = [small.bytes[start:stop] for start, stop in itertools.pairwise([0, *starts, None])]
    for position in range(3, 7):
        before, part, after = parts[:position], parts[position], parts[position + 1 :]
        for changed in ([*after], [part, part, *after], [after[0], part, *after[1:]], [b"junk", part, *after]):
            with pytest.raises(es.RecordingError):
                contents(small.open(b"".join(before + changed)))
            small.assert_true(small.open(b"".join(before + changed), salvage=True))
    with pytest.raises(es.RecordingError, match="follow the seal"):
        small.open(small.bytes * 2)


def test_zeros_after_a_power_cut_are_a_torn_tail(small):
    assert small.open(small.unclosed[: small.pieces[-1][0]] + bytes(9000)).total_steps == 3


@pytest.mark.slow
@pytest.mark.parametrize("closed", [True, False])
def test_verify_and_open_agree_wherever_zeros_start(small, closed):
    whole = small.bytes if closed else small.unclosed
    for size in range(small.frames[1].offset, len(whole.rstrip(b"\0")), 3):
        try:
            found = len(contents(small.open(whole[:size].ljust(len(whole), b"\0"))))
        except es.RecordingError:
            found = None
        report = es.verify_dataset(small.path)
        assert found == (report.episodes if report.ok else None)
        assert not (closed and report.ok)


def test_the_index_is_only_a_cache(tmp_path, monkeypatch):
    expected = contents(write_counted(tmp_path, [1] * 600))
    with monkeypatch.context() as patch:
        patch.setattr(listing, "scan", None)
        assert len(es.open_dataset(tmp_path)) == 600
    flipped = bytearray(only_file(tmp_path).read_bytes())
    flipped[-frames.HEADER_BYTES - 5] ^= 1
    only_file(tmp_path).write_bytes(flipped)
    assert_identical(contents(es.open_dataset(tmp_path, salvage=True)), expected)
    assert "no steps are lost" in str(*es.verify_dataset(tmp_path).damage)


def test_a_newer_version_gets_a_clear_message(small):
    start = small.bytes[:8] + struct.pack("<I", 3)
    newer = start + struct.pack("<I", zlib.crc32(start)) + b"who knows"
    for use in (lambda: small.open(newer, salvage=True), lambda: es.Writer(small.path.parent, BOX, TWO)):
        with pytest.raises(es.RecordingError, match=r"format version 3.*upgrade"):
            use()


def bombs():
    def zeros(**options):
        stream = zstandard.ZstdCompressor(level=-5).compressobj(**options)
        return b"".join(stream.compress(bytes(1 << 20)) for _ in range(257)) + stream.flush()

    false_lengths = (b"\xdd" + struct.pack(">I", 1 << 20)) * 1000 + bytes(1 << 20)
    return [zeros(size=257 << 20), zeros(), zstandard.compress(false_lengths), zstandard.compress(b"\x91" * 9999)]


def test_bombs_are_refused_without_being_built(small):
    for payload in bombs():
        forged = small.forged(2, payload=payload)
        tracemalloc.start()
        with pytest.raises(es.RecordingError):
            contents(small.open(forged))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20 << 20


def read_or_refuse(small, forged):
    """Bytes with sound checksums may say anything, but only RecordingError may come of them."""
    with contextlib.suppress(es.RecordingError):
        data = small.open(forged)
        contents(data)
        data.load().sample(9, 0).infos.column("v")
    try:
        salvaged = small.open(forged, salvage=True)
    except es.RecordingError:
        return
    contents(salvaged)


@pytest.mark.slow
@settings(max_examples=4 * settings.default.max_examples)
@given(
    st.integers(0, 5), st.lists(st.tuples(st.integers(0, 9999), st.binary(max_size=3), st.integers(0, 3)), max_size=3)
)
def test_the_parser_takes_any_bytes(small, position, edits):
    content = bytearray(small.content(position))
    for place, new, removed in edits:
        content[place % len(content) : place % len(content) + removed] = new
    read_or_refuse(small, small.forged(position, bytes(content)))


def places(tree):
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(child, dict | list):
            yield from places(child)


ODD_VALUES = [None, -1, 0, 2**40, 2**64 - 1, 1.5, True, "", "|O", "<U1", "<f8", "Box", b"", b"\xc1", [], [-1, 3], {}]


@pytest.mark.slow
@settings(max_examples=4 * settings.default.max_examples)
@given(st.integers(0, 5), st.integers(0, 9999), st.sampled_from(ODD_VALUES))
def test_the_parser_takes_any_structure(small, position, place, value):
    tree = root = msgpack.unpackb(small.content(position))
    if isinstance(root, dict):
        tree = msgpack.unpackb(root["schema"])
    parent, key = next(itertools.islice(itertools.cycle(list(places(tree))), place % 101, None))
    parent[key] = value
    if tree is not root:
        root["schema"] = msgpack.packb(tree)
    read_or_refuse(small, small.forged(position, msgpack.packb(root)))


@given(
    st.integers(0, 5),
    st.sampled_from(["kind", "number", "size", "steps"]),
    st.sampled_from([0, 1, 2, 3, 4, 7, 255]),
)
def test_the_parser_takes_any_header(small, position, field, value):
    read_or_refuse(small, small.forged(position, **{field: value}))


@given(st.integers(0, 3), st.sampled_from(["episode", "ordinal", "steps", "flags"]), st.sampled_from([0, 1, 2, 7, 255]))
def test_the_parser_takes_any_index(small, row, field, value):
    tables = index.read_index(io.BytesIO(small.bytes))
    tables.pieces[field][row] = value
    last = small.frames[-2]
    payload = zstandard.compress(index.pack_index(last.offset, (0, 0), *(table.tobytes() for table in tables)))
    header = frames.HEADER.pack(frames.SYNC, frames.INDEX, last.number, len(payload), zlib.crc32(payload), 0)
    seal = frames.HEADER.pack(frames.SYNC, frames.SEAL, last.number + 1, 0, 0, len(payload))
    read_or_refuse(small, small.bytes[: last.offset] + frames.checksummed(header) + payload + frames.checksummed(seal))


def test_a_file_of_version_1_keeps_its_promises_when_cut_or_flipped(tmp_path):
    path, whole = tmp_path / "old.esrec", (GOLDEN / "entities.esrec").read_bytes()

    def opened(data, **options):
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        return contents(es.open_dataset(path, **options))

    expected = opened(whole)
    _, second, piece, _, _ = frames.scan(io.BytesIO(whole), path)
    for position in [second.offset, *range(piece.offset - 1, len(whole), 7)]:
        assert_identical(opened(whole[:position]), expected * (position >= piece.end))
        flipped = whole[:position] + bytes([whole[position] ^ 1 << position % 8]) + whole[position + 1 :]
        with pytest.raises(es.RecordingError):
            opened(flipped)
        assert_identical(opened(flipped, salvage=True), expected * (not piece.offset <= position < piece.end))
        assert not es.verify_dataset(path).ok
