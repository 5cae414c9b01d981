"""Playing many episodes, to record them or to judge policies. `entityspec.collect.ray` records on a cluster."""

from entityspec.collect.evaluation import evaluate
from entityspec.collect.local import collect
from entityspec.collect.scores import Evaluation, Score

__all__ = ["Evaluation", "Score", "collect", "evaluate"]
