"""Recording episodes of any Gymnasium env, and reading them back."""

from entityspec.recording.reading.dataset import Dataset, open_dataset
from entityspec.recording.reading.episode import Episode
from entityspec.recording.reading.transitions import Transitions
from entityspec.recording.reading.verify import verify_dataset
from entityspec.recording.recorders.any_env import record
from entityspec.recording.recorders.multi_player_recorder import MultiPlayerRecorder
from entityspec.recording.recorders.recorder import Recorder
from entityspec.recording.recorders.vector_recorder import VectorRecorder
from entityspec.recording.writing.options import RecordOptions
from entityspec.recording.writing.snapshots import Step
from entityspec.recording.writing.writer import Writer

__all__ = [
    "Dataset",
    "Episode",
    "MultiPlayerRecorder",
    "RecordOptions",
    "Recorder",
    "Step",
    "Transitions",
    "VectorRecorder",
    "Writer",
    "open_dataset",
    "record",
    "verify_dataset",
]
