"""The files in golden/ were written by version 1 of the format, and those in golden/2/ by version 2.

They must never be rewritten.

The `write_*` functions say what is in them.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import entityspec as es
from tests.recording.helpers import assert_identical, contents

GOLDEN = Path(__file__).parent / "golden"
PAIR = spaces.Box(-1, 1, (2,))
SPACE = spaces.Dict(
    [
        ("box", PAIR),
        ("tuple", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])),
        ("rows", spaces.Sequence(PAIR, stack=True)),
        ("items", spaces.Sequence(spaces.Discrete(9))),
        ("text", spaces.Text(4, charset="aé")),
        ("one of", spaces.OneOf([spaces.Discrete(2), PAIR])),
        ("graph", spaces.Graph(PAIR, None)),
    ]
)
INFO = {
    "plain": [None, True, -1, 0.1, "é", b"\0", {0: 1, "0": 2}],
    "tagged": (2**70, np.float16(0.1), np.int8([[1], [2]]), {1}, frozenset([2]), 1j, np.str_("a"), np.bytes_(b"b")),
    "objects": np.array([None, "a"], object),
}
SPEC = es.Spec(
    {
        "unit": es.Entity(
            "x", es.Categorical("kind", ["ant", None]), es.Categorical("item", 999, encoding="index"), max_count=3
        )
    },
    globals=[es.Scalar("time", 0, 9, integer=True)],
    actions={"move": es.Choice(["up", "down"], actors="unit", masked=True)},
)


def observation(step):
    rows = np.full((step % 3, 2), 0.5, np.float32)
    return {
        "box": np.float32([step / 512, -1]),
        "tuple": (step % 3 - 1, [1, 2], [0, 1]),
        "rows": rows,
        "items": (7,) * (step % 2),
        "text": "aé",
        "one of": (0, 1),
        "graph": spaces.GraphInstance(rows, None, None),
    }


def write_spaces(path):
    with es.Writer(path, SPACE, PAIR, metadata={"run": (1, 2)}, env_id="Golden-v1") as writer:
        long = writer.begin(observation(0), INFO, id="long", seed=2**100, options={"a": [1]}, metadata={"b": 2})
        for step in range(1, 301):
            long.step(np.float64([0.1, 0]), observation(step), step / 4, step == 300, extras={"n": step % 2})
            if step == 280:
                writer.add_episode([observation(0), observation(1)], [[0, 0]], np.float16([1]), truncated=True, id=-255)
        writer.begin(observation(0), id="0123456789abcdef" * 2).step([1, 1], observation(2), -1, discount=0.5)


def write_entities(path):
    units = [[], [(0.5, "ant", 998), (1.5, None, 0)], [(2.5, None, 7)]]
    raws = [
        {"unit": rows, "global": [time], "move_mask": [[True, False]] * len(rows)} for time, rows in enumerate(units)
    ]
    with es.Writer(path, entity_spec=SPEC) as writer:
        steps = SPEC.compile().encode_batch(raws), {"move": [[], [0, 0]]}, np.float32([[1, 2], [3, 4]])
        writer.add_episode(*steps, terminated=True, ids=[{}, {"unit": ("a", 1)}, {"unit": (1,)}], id=0)


def write_pages(path):
    """Every encoding of a page, in frames that hold several episodes."""
    space = spaces.Dict(image=spaces.Box(0, 255, (64, 64), np.uint8), step=spaces.Box(0, 999, (8,)))

    class Dots(gym.vector.VectorEnv):
        num_envs, single_observation_space, single_action_space, steps = 3, space, spaces.Discrete(2), 0

        def reset(self, **keywords):
            return self.step(None)[::4]

        def step(self, actions):
            self.steps += 1
            images = np.zeros((3, 64, 64), np.uint8)
            images[:, self.steps % 64, :3] = np.eye(3)
            seen = {"image": images, "step": np.full((3, 8), self.steps, np.float32)}
            return (
                seen,
                np.arange(3.0),
                np.full(3, self.steps == 261),
                np.zeros(3, bool),
                {"n": np.arange(3) + self.steps},
            )

    with es.VectorRecorder(Dots(), path, autoreset_mode="NextStep", env_spec=gym.spec("CartPole-v1")) as envs:
        envs.reset()
        for _ in range(260):
            envs.step(np.ones(3, int))


def test_version_2_holds_pages_and_the_spec_of_its_env(tmp_path):
    golden = es.open_dataset(GOLDEN / "2" / "pages.esrec")
    write_pages(tmp_path)
    found, fresh = ([each | {"id": None} for each in contents(data)] for data in (golden, es.open_dataset(tmp_path)))
    assert_identical(found, fresh)
    assert (golden.returns.tolist(), golden.env_spec["max_episode_steps"]) == ([0, 260, 520], 500)
    assert np.argwhere(golden[2].observations["image"]).tolist() == [[t, (t + 1) % 64, 2] for t in range(261)]
    assert golden[1].infos.column("n").tolist() == list(range(2, 263))
    assert es.verify_dataset(golden.path).ok


@pytest.mark.parametrize("folder", ["", "2"])
@pytest.mark.parametrize(("name", "write"), [("spaces", write_spaces), ("entities", write_entities)])
def test_each_version_opens_whole_and_can_be_added_to(tmp_path, folder, name, write):
    golden = es.open_dataset(GOLDEN / folder / f"{name}.esrec")
    write(tmp_path)
    fresh = es.open_dataset(tmp_path)
    assert_identical(contents(golden), contents(fresh))
    assert (golden.observation_space, golden.action_space) == (fresh.observation_space, fresh.action_space)
    (tmp_path / "golden.esrec").write_bytes(golden.path.read_bytes())
    write(tmp_path)
    report = es.verify_dataset(tmp_path)
    assert (report.ok, report.unsealed, report.episodes, report.duplicates) == (True, [], len(golden), 2 * len(golden))


def test_version_1_holds_these_values():
    data = es.open_dataset(GOLDEN / "spaces.esrec")
    assert [episode.id for episode in data] == ["long", -255, "0123456789abcdef" * 2]
    assert (data.lengths.tolist(), data.returns.tolist()) == ([300, 1, 1], [11287.5, 1, -1])
    assert (data.env_id, data[0].seed, data[0].metadata) == ("Golden-v1", 2**100, {"run": (1, 2), "b": 2})
    assert (data[0].observations["box"][:, 0] * 512).tolist() == list(range(301))
    assert_identical(data[0].infos[0], INFO)
    assert [len(data.split(0.5, 0.5, seed=seed)[0]) for seed in range(8)] == [3, 0, 2, 0, 2, 1, 1, 0]

    data = es.open_dataset(GOLDEN / "entities.esrec")
    assert data.entity_spec == SPEC
    assert data[0].observations["unit"][1].tolist() == [[0.5, 1, 0], [1.5, 0, 1]]
    assert data.returns.tolist() == [[4, 6]]
