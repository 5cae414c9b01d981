"""Exports, `inspect` and `view` beside the plain way to do the same, and the cost of starting up."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from minari.data_collector import EpisodeBuffer

import entityspec as es
from entityspec.cli.summary import summarise
from entityspec.cli.viewer import write_page
from entityspec.collect import collect
from entityspec.export.minari import export_minari
from entityspec.export.parquet import export_parquet, import_parquet
from tests.benchmarks.timing import Result, race

DATASETS = {
    "5,000 short MultiSnake episodes": ("MultiSnake-v0", 5000, "random"),
    "200 long MultiSnake episodes": ("MultiSnake-v0", 200, "scripted"),
    "8 episodes of 4,096 drones": ("Swarm-v0", 8, "scripted"),
}


def row_keys(number, rows):
    steps = np.arange(len(rows)).repeat(rows.lengths)
    return {"episode": np.full(len(steps), number), "step": steps, "row": np.arange(len(steps)) - rows.offsets[steps]}


def arrow_column(values):
    return pa.array(values) if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def plain_parquet(data, out):
    """The same tables, by whole columns of each episode, held in memory and written at the end."""
    spec, tables, episodes, infos = data.entity_spec, {}, [], []
    for number, episode in enumerate(data):
        observations, parts = episode.observations, {}
        for name, columns in spec.compile().decode_columns(observations).items():
            if name == "global":
                keys = {"episode": np.full(len(episode) + 1, number), "time": np.arange(len(episode) + 1)}
            else:
                keys = row_keys(number, observations[name])
                keys |= {"id": np.concatenate([ids[name] for ids in episode.ids])} if name in episode.ids[0] else {}
            parts[name] = keys | columns
        for name, rows in episode.actions.items():
            parts[f"action_{name}"] = row_keys(number, rows) | {name: rows.values}
        keys = {"episode": np.full(len(episode), number), "step": np.arange(len(episode))}
        parts["steps"] = keys | {"reward": episode.rewards, "discount": episode.discounts}
        for name, columns in parts.items():
            tables.setdefault(name, []).append(columns)
        infos += [{"episode": number, "step": step, **info} for step, info in enumerate(episode.infos)]
        episodes.append({"id": episode.id, "seed": episode.seed, "return": episode.total_reward, **episode.metadata})
    out.mkdir()
    for name, parts in tables.items():
        columns = {key: arrow_column(np.concatenate([part[key] for part in parts])) for key in parts[0]}
        pq.write_table(pa.table(columns), out / f"{name}.parquet", compression="zstd")
    for name, rows in {"infos": infos, "episodes": episodes}.items():
        pq.write_table(pa.Table.from_struct_array(pa.array(rows)), out / f"{name}.parquet", compression="zstd")


def plain_minari(data, out):
    os.environ["MINARI_DATASETS_PATH"] = str(out)
    buffers = []
    for episode in data:
        observations, actions = data.pad(episode.observations, episode.actions)
        last = np.arange(len(episode)) == len(episode) - 1
        ending = last & episode.terminated, last & episode.truncated
        buffers.append(EpisodeBuffer(None, episode.seed, None, observations, actions, episode.rewards, *ending))
    spaces = {"observation_space": es.observation_space(data.entity_spec, padded=True)}
    spaces["action_space"] = es.action_space(data.entity_spec, padded=True)
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("plain-v0", buffers, jpeg_encoding=False, **spaces)


def plain_summary(data):
    """Only the features' ranges, the most rows and the info keys."""
    encoder, ranges, keys = data.entity_spec.compile(), {}, Counter()
    for episode in data:
        for name, columns in encoder.decode_columns(episode.observations).items():
            columns |= {} if name == "global" else {"rows": episode.observations[name].lengths}
            for feature, column in columns.items():
                if column.size:
                    low, high = ranges.get((name, feature), (np.inf, -np.inf))
                    ranges[name, feature] = min(low, column.min()), max(high, column.max())
        keys.update(key for info in episode.infos for key in info)
    return ranges, keys


def afresh(write, data, out):
    shutil.rmtree(out, ignore_errors=True)
    write(data, out)


def our_minari(data, out):
    export_minari(data, "ours-v0", root=out, infos=False)


def imports(folder):
    for env_id, policy in [("MultiSnake-v0", "random"), ("MultiSnake-v0", "scripted"), ("Skirmish-v0", "random")]:
        collect(env_id, source := folder / f"{env_id}-{policy}", 1000, seed=0, policy=policy)
        some = es.open_dataset(source)
        for steps in (100_000, 1_000_000):
            data = some[np.arange(round(len(some) * steps / some.total_steps)) % len(some)]
            # Each copy needs an id of its own, or the import would count it once.
            tables = data.tables()
            tables["episodes"] = tables["episodes"].drop_columns("id")
            data = import_parquet(tables, folder / f"{env_id}-{policy}-{steps}")
            afresh(export_parquet, data, folder / "tables")
            times = race(
                partial(afresh, import_parquet, folder / "tables", folder / "out"),
                partial(afresh, export_parquet, data, folder / "out"),
                rounds=1,
            )
            yield Result(f"import from Parquet, {steps:,} steps of {policy} {env_id}", "exporting them", *times, 0.5)


def tools(folder):
    out = folder / "out"
    for number, (work, (env_id, episodes, policy)) in enumerate(DATASETS.items()):
        collect(env_id, folder / str(number), episodes, seed=0, policy=policy)
        data = es.open_dataset(folder / str(number))
        times = race(*(partial(afresh, write, data, out) for write in (export_parquet, plain_parquet)), rounds=3)
        yield Result(f"export to Parquet, {work}", "pyarrow, an episode's columns at a time", *times)
        times = race(partial(summarise, data), partial(plain_summary, data), rounds=3)
        yield Result(f"`inspect`, {work}", "NumPy, an episode's columns at a time", *times)
    data = es.open_dataset(folder / "1")[:100]
    times = race(*(partial(afresh, write, data, out) for write in (our_minari, plain_minari)), rounds=3)
    yield Result("export to Minari, 100 long MultiSnake episodes", "`create_dataset_from_buffers`", *times)

    collect("MultiSnake-v0", folder / "big", 100_000, seed=0)
    times = race(
        lambda: write_page(es.open_dataset(folder / "big"), folder / "page.html"),
        lambda: sum(len(episode.rewards) for episode in es.open_dataset(folder / "big")),
        rounds=2,
    )
    yield Result("`view`, 100,000 episodes", "reading each one's rewards", *times)


def start_up():
    def python(code):
        return partial(subprocess.run, [sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)

    for work, code, against in [
        ("`entityspec --help`", "from entityspec.cli import main; main(['--help'])", "import numpy"),
        ("`import entityspec`", "import entityspec", "import numpy"),
        ("import, and compile a spec", "import entityspec as es; es.Spec({}, globals=['a']).compile()", "import numpy"),
        ("import every layer", "import entityspec as es; es.Recorder", "import gymnasium"),
    ]:
        yield Result(work, f"`{against}`", *race(python(code), python(against), rounds=7, clock=time.perf_counter))


def results():
    yield from start_up()
    with tempfile.TemporaryDirectory() as folder:
        yield from tools(Path(folder))
        yield from imports(Path(folder))
