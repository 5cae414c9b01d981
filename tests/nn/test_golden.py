"""Checkpoints that a release wrote load in every later one, with the same outputs.

Each folder under golden/VERSION is a checkpoint with random weights. Its `outputs.npz` has a padded batch, the actions
that the release sampled for it, and what the release gave for both. Never write these files again.
"""

from pathlib import Path

import numpy as np
import pytest

import entityspec as es

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy  # noqa: E402

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("golden/*/*/outputs.npz"))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def entries(action):
    return action.values if isinstance(action, es.Ragged) else action


def test_the_golden_checkpoints_are_found():
    assert len(FOLDERS) >= 7


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_checkpoint_gives_the_same_outputs(folder, saved_again, tmp_path):
    policy, expected = EntityPolicy.load(folder).requires_grad_(False), dict(np.load(folder / "outputs.npz"))
    if saved_again:
        policy.save(tmp_path)
        policy = EntityPolicy.load(tmp_path).requires_grad_(False)
    padded = {key.partition("/")[2]: each for key, each in expected.items() if key.startswith("observations/")}
    batch = policy.spec.compile().unpad(padded)
    likeliest, actions = policy(batch, deterministic=True).actions, {}
    for name, action in likeliest.items():
        assert_close(entries(action), expected[f"likeliest/{name}"])
        given = expected[f"actions/{name}"]
        actions[name] = es.Ragged(given, action.offsets) if isinstance(action, es.Ragged) else given
    out = policy(batch, actions)
    for name in ("value", "log_prob", "entropy"):
        assert_close(getattr(out, name), expected[name])
    for name, scores in out.by_actor.items():
        assert_close(scores.log_prob, expected[f"log_prob/{name}"])
        assert_close(scores.entropy, expected[f"entropy/{name}"])
        if f"probabilities/{name}" in expected:
            assert_close(scores.distribution.probabilities(), expected[f"probabilities/{name}"])
