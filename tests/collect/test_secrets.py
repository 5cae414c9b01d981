import types

import gymnasium as gym

import entityspec as es
from entityspec.collect import collect


def test_a_run_keeps_no_secret_among_its_env_options(tmp_path):
    options = {
        "api_token": "hunter2",
        "server": "https://me:hunter2@localhost/game",
        "config": types.SimpleNamespace(password="hunter2"),
        "headers": {"Authorization": "hunter2"},
    }
    collect(lambda **_: gym.make("CartPole-v1"), tmp_path, 1, env_options=options | {"level": 3})
    assert es.open_dataset(tmp_path).metadata["env_options"] == dict.fromkeys(options, "<secret>") | {"level": "3"}
