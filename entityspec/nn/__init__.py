"""PyTorch networks that follow from a spec, and small trainers for them. They need the `torch` extra."""

from entityspec.errors import needs_extra

with needs_extra("torch"):
    from entityspec.nn.attention import EntityTransformer
    from entityspec.nn.cloning import clone_behaviour, score_actions
    from entityspec.nn.embedding import EntityEmbedding
    from entityspec.nn.heads import ChoiceHead, ContinuousHead, SelectHead
    from entityspec.nn.network import EntityNetwork
    from entityspec.nn.packed import PackedBatch, pack
    from entityspec.nn.policy import EntityPolicy, PolicyOutput
    from entityspec.nn.ppo import PPOSettings, train_ppo
    from entityspec.nn.progress import Progress
    from entityspec.nn.saved import SavedPolicy

__all__ = [
    "ChoiceHead",
    "ContinuousHead",
    "EntityEmbedding",
    "EntityNetwork",
    "EntityPolicy",
    "EntityTransformer",
    "PPOSettings",
    "PackedBatch",
    "PolicyOutput",
    "Progress",
    "SavedPolicy",
    "SelectHead",
    "clone_behaviour",
    "pack",
    "score_actions",
    "train_ppo",
]
