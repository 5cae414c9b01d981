"""Getting a frame into the file whatever happens meanwhile, and finding the step for which one is refused."""

from collections.abc import Callable
from typing import TypeVar

from entityspec.errors import RecordingError
from entityspec.recording.format.columns import SpaceWarning
from entityspec.recording.format.values import Unstorable
from entityspec.recording.writing.open_file import OpenFile

_Result = TypeVar("_Result")


def commit(file: OpenFile, write: Callable[..., _Result], *arguments: object) -> _Result:
    """Call `write`, which checks and appends a frame. If Ctrl-C keeps that out of the file, call it once more."""
    frames_before, was_writing = file.file.step_frames, file.is_writing
    try:
        file.is_writing = True
        return write(*arguments)
    except (KeyboardInterrupt, SystemExit):
        file.file.settle()
        if file.file.step_frames == frames_before:
            write(*arguments)
        raise
    finally:
        file.is_writing = was_writing
        if file.closed:  # perhaps by a signal handler, which had to leave the rest to us
            file.close()


def write_until_refused(
    write: Callable[[int, int, int], list[SpaceWarning]],
    refusal: Callable[[int, Unstorable], RecordingError],
    first: int,
    count: int,
    flags: int,
) -> list[SpaceWarning]:
    """Write `count` steps of one episode. If they are refused, write halves, down to the one step that is to blame.

    `write` takes the last three arguments, and `refusal` makes the error for a step.
    """
    try:
        return write(first, count, flags)
    except Unstorable as problem:
        if count == 1:
            raise refusal(first, problem) from None
    found = write_until_refused(write, refusal, first, half := count // 2, 0)
    return found + write_until_refused(write, refusal, first + half, count - half, flags)
