import types

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.collect import collect
from tests.recording.helpers import SNAKE, Counter, only_file, record


def test_the_env_can_be_made_again_with_its_keywords_and_wrappers(tmp_path):
    env = gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1", g=3.0, max_episode_steps=4), 2)
    data, (played,) = record(env, tmp_path)
    spec = data[0].env_spec
    assert (spec["id"], spec["kwargs"], spec["max_episode_steps"]) == ("Pendulum-v1", {"g": 3.0}, 4)
    assert spec["versions"]["gymnasium"] == gym.__version__
    again = data.save(tmp_path / "copy").make_env()
    again.reset(seed=0)
    assert np.array_equal([again.step(action)[0] for action in played.actions], played.observations[1:])


def test_a_vector_env_gives_the_spec_of_one_env(tmp_path):
    es.VectorRecorder(gym.make_vec(SNAKE, 2, padded=True, autoreset_mode="SameStep"), tmp_path).close()
    data = es.open_dataset(tmp_path)
    assert data.make_env().observation_space == data.observation_space


@pytest.mark.parametrize(
    "keywords",
    [
        *({name: "hunter2"} for name in ("token", "HF_TOKEN", "apiKey", "db_password", "client_secret", "auth")),
        {"server": {"user": "me", "passwd": "hunter2"}},
        {"url": "postgres://me:hunter2@host/db"},
        *({"url": url} for url in (b"ftp://me:hunter2@host", np.array(["a://hunter2@host"]), "/?X-Credential=hunter2")),
        *({"args": args} for args in (["--password", "hunter2"], "--token=hunter2", ["HF_TOKEN=hunter2"])),
        *({"config": text} for text in ("host=x password=hunter2", '{"api_key": "hunter2"}', "Cookie: hunter2")),
        {"headers": [("Authorization", "Bearer hunter2")]},
        {"WANDB_KEY": "hunter2" * 4},
        {"callback": print},
    ],
)
def test_secret_keywords_and_objects_are_never_stored(tmp_path, keywords):
    spec = gym.envs.registration.EnvSpec("Secret-v0", "some.module:Env", kwargs={"max_tokens": 5, **keywords})
    data, _ = record(Counter(), tmp_path, env_spec=spec)
    assert (data.env_spec["kwargs"], data.env_spec["omitted"]) == ({"max_tokens": 5}, list(keywords))
    assert "hunter2" not in repr(data.env_spec)
    with pytest.raises(es.RecordingError, match="give them to make_env"):
        data.make_env()


def test_keywords_that_only_sound_secret_are_kept(tmp_path):
    keywords = {"has_key": True, "goal_key": "desired_goal", "moves": ["up", "pass", "down"], "task": "Pass the key."}
    spec = gym.envs.registration.EnvSpec("Plain-v0", "some.module:Env", kwargs=keywords)
    assert record(Counter(), tmp_path, env_spec=spec)[0].env_spec["kwargs"] == keywords


def test_collect_stores_no_secret_option_and_resumes(tmp_path):
    def make(**options):
        return gym.make("CartPole-v1")

    server = types.SimpleNamespace(password="hunter2")
    options = {"api_key": "hunter2", "server": server, "WANDB_KEY": "hunter2" * 4, "size": 3}
    collect(make, tmp_path, 1, run="a", env_options=options)
    assert collect(make, tmp_path, 2, run="a", env_options=options).new.tolist() == [False, True]
    stored = es.open_dataset(tmp_path).metadata["env_options"]
    assert stored == dict.fromkeys(options, "<secret>") | {"size": "3"}


def test_the_spec_can_be_left_out(tmp_path):
    data, _ = record(gym.make("CartPole-v1"), tmp_path, env_spec=False)
    assert data.env_spec is data[0].env_spec is None
    with pytest.raises(es.RecordingError, match="no single env spec"):
        data.make_env()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("env_id", ["CartPole-v1", SNAKE])
def test_minari_recovers_the_env_and_the_export_names_unsealed_files(tmp_path, monkeypatch, env_id):
    minari = pytest.importorskip("minari")
    from entityspec.export.minari import export_minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    with es.Recorder(gym.make(env_id, max_episode_steps=2), tmp_path / "run") as env:
        env.reset(seed=0)
        for _ in range(2):
            env.step(env.action_space.sample())
        notes = export_minari(es.open_dataset(tmp_path / "run"), "run-v0").notes
    assert f"{only_file(tmp_path / 'run')} is unsealed" in notes[0]
    dataset = minari.load_dataset("run-v0")
    recovered = dataset.recover_environment()
    assert (recovered.observation_space, recovered.spec.max_episode_steps) == (dataset.observation_space, 2)
