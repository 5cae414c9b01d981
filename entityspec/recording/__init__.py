"""Recording episodes of any Gymnasium env, and reading them back."""

from entityspec.recording.blocks import Transitions
from entityspec.recording.dataset import Dataset, open_dataset
from entityspec.recording.episode import Episode
from entityspec.recording.recorder import Recorder
from entityspec.recording.snapshots import Step
from entityspec.recording.vector_recorder import VectorRecorder
from entityspec.recording.verify import verify_dataset
from entityspec.recording.writer import Writer

__all__ = [
    "Dataset",
    "Episode",
    "Recorder",
    "Step",
    "Transitions",
    "VectorRecorder",
    "Writer",
    "open_dataset",
    "verify_dataset",
]
