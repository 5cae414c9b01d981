"""Which episodes count as one, and which stay together in a split."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import entityspec as es
from entityspec.collect import runs
from tests.recording.helpers import BOX, TWO, only_file

pytestmark = pytest.mark.filterwarnings("error")

SPACE = spaces.Dict(rows=spaces.Sequence(TWO, stack=True), text=spaces.Text(1, charset="ab"))
STATES = [{"rows": [], "text": "a"}, {"rows": [1], "text": "a"}, {"rows": [1], "text": "b"}]
STEPS = st.sampled_from([(0, 0, 0), (1, 0, 0), (2, 0, 0), (0, 1, 0), (0, 0, 0.5)])  # state, action, reward
EPISODES = st.tuples(st.integers(0, 1), st.lists(STEPS, min_size=1, max_size=3), st.booleans())


def shown_by_the_rule(episodes):
    def repeats(position, other):
        (key, steps, complete), (other_key, other_steps, other_complete) = episodes[position], episodes[other]
        if key != other_key or steps != other_steps[: len(steps)]:
            return False
        if len(steps) < len(other_steps):
            return not complete
        return (other_complete, -other) > (complete, -position)

    positions = range(len(episodes))
    return [position for position in positions if not any(repeats(position, other) for other in positions)]


@settings(max_examples=60)
@given(st.lists(EPISODES, min_size=1, max_size=12))
def test_only_true_repeats_are_left_out(tmp_path_factory, episodes):
    folder = tmp_path_factory.mktemp("repeats")
    with es.Writer(folder, SPACE, TWO) as writer:
        for position, (key, steps, complete) in enumerate(episodes):
            states, actions, rewards = map(list, zip(*steps, strict=True))
            observations = [STATES[state] for state in [0, *states]]
            writer.add_episode(observations, actions, rewards, terminated=complete, id=key, seed=position)
    assert [episode.seed for episode in es.open_dataset(folder)] == shown_by_the_rule(episodes)


def write_numbered(folder, value):
    """Episodes that differ between calls only in their last observation."""
    with es.Writer(folder, BOX, TWO) as writer:
        for number in range(3):
            writer.add_episode(np.float32([[0, number], [0, value]]), [0], [-1.0], truncated=True, id=number)
    return es.open_dataset(folder)


def test_runs_with_the_same_ids_lengths_and_returns_are_all_kept(tmp_path):
    assert [len(write_numbered(tmp_path / "all", value)) for value in (1, 2, 1)] == [3, 6, 6]
    report = es.verify_dataset(tmp_path / "all")
    assert (report.episodes, report.duplicates) == (6, 3)
    saved = write_numbered(tmp_path / "other", 3).save(tmp_path / "all")
    assert [episode.observations[1, 1] for episode in saved] == [1] * 3 + [2] * 3 + [3] * 3
    assert len(saved.save(tmp_path / "all")) == 9


def test_a_damaged_episode_does_not_hide_its_intact_copy(tmp_path):
    data = write_numbered(tmp_path, 1)
    file = only_file(tmp_path)
    content = bytearray(file.read_bytes())
    (tmp_path / "z.esrec").write_bytes(content)
    content[data[0]._catalog._frames["offset"][0] + 30] ^= 1
    file.write_bytes(content)
    damaged, *intact = es.open_dataset(tmp_path)
    assert sorted(episode.id for episode in intact) == [0, 1, 2]
    with pytest.raises(es.RecordingError, match="checksum"):
        damaged.rewards  # noqa: B018


def test_a_run_holds_the_first_complete_attempt_at_each_episode(tmp_path):
    with es.Writer(tmp_path, TWO, TWO) as writer:
        for reward, complete in enumerate([False, True, True, False]):
            writer.add_episode([0, 0], [0], [reward], terminated=complete, id="run-1")
    held = {number: play.episodes[0] for number, play in runs.stored_plays(tmp_path, "run", 3).items()}
    assert {number: episode.total_reward for number, episode in held.items()} == {1: 1}


def test_a_game_stays_on_one_side_of_a_split(tmp_path):
    for group, agents in {"hunter": ["hunter_0", "hunter_1"], "prey": ["prey_0"]}.items():
        with es.Writer(tmp_path / group, TWO, TWO) as writer:
            for game in [*range(20), *"abcdefghijklmnopqrst"]:
                for step, agent in enumerate(agents):
                    metadata = {"agent": agent, "game": game, "first_step": step}
                    writer.add_episode([0, 0], [0], [0.0], id=f"{game}/{step}/{agent}", metadata=metadata)
    hunters, prey = es.open_dataset(tmp_path / "hunter"), es.open_dataset(tmp_path / "prey")
    splits = [
        [{episode.metadata["game"] for episode in side} for side in data.split(0.5, 0.5, seed=3)]
        for data in (hunters, prey, hunters[::-1].save(tmp_path / "saved"))
    ]
    train, test = splits[0]
    assert splits == [[train, test]] * 3
    assert not train & test
    assert min(len(train), len(test)) > 10


def test_a_users_name_for_the_game_does_not_decide_the_split(tmp_path):
    with es.Writer(tmp_path, TWO, TWO) as writer:
        for number in range(40):
            writer.add_episode([0, 0], [0], [0.0], id=number, metadata={"game": "Pong", "agent": "dqn"})
    assert min(map(len, es.open_dataset(tmp_path).split(0.5, 0.5))) > 10
