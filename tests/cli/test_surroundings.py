"""The commands with URLs, volumes, narrow encodings and missing packages."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
from click.testing import CliRunner

import entityspec as es
from entityspec.cli import main
from entityspec.export.common import new_folder
from tests.recording.helpers import write_counted

URL = "memory://bucket/run"


@pytest.mark.parametrize(
    "command",
    [
        f"demo {URL}",
        f"record CartPole-v1 {URL}",
        f"play CartPole-v1 --record {URL}",
        f"inspect {URL}",
        f"verify {URL}",
        f"view data --out {URL}",
        f"export data --parquet {URL}",
        f"export data --minari a-v0 --minari-root {URL}",
        pytest.param(
            "export data --minari a-v0", marks=pytest.mark.skipif(not find_spec("minari"), reason="no Minari")
        ),
    ],
)
def test_a_url_is_refused(run, monkeypatch, command):
    write_counted("data", [1])
    monkeypatch.setenv("MINARI_DATASETS_PATH", URL)
    assert f"'{URL}' is a URL" in run(command, status=1).output
    assert os.listdir() == ["data"]


def test_export_parquet_refuses_a_url(tmp_path):
    pytest.importorskip("pyarrow")
    from entityspec.export.parquet import export_parquet

    with pytest.raises(es.RecordingError, match="is a URL"):
        export_parquet(write_counted(tmp_path, [1]), URL)


def test_a_link_to_nothing_is_listed_and_can_be_left_out(run):
    write_counted("data", [1])
    os.symlink("gone", "data/old.esrec")
    assert "old.esrec" in run("verify data", status=1).output
    assert '"episodes": 1' in run("inspect data --salvage --json").output


def test_text_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    write_counted(tmp_path / "data", [1], metadata={"run": "日本"})
    for command in (["inspect"], ["view", "--out", str(tmp_path / "日本.html")]):
        result = CliRunner(charset="cp1252").invoke(main, [*command, str(tmp_path / "data")])
        assert result.exit_code == 0, result.output
        assert r"\u65e5\u672c" in result.output


def test_an_export_into_an_empty_folder_writes_nothing_beside_it(tmp_path):
    (tmp_path / "volume" / "lost+found").mkdir(parents=True)
    with new_folder(tmp_path / "volume") as draft:
        (draft / "table").touch()
        assert os.listdir(tmp_path) == ["volume"]
    assert sorted(os.listdir(tmp_path / "volume")) == ["lost+found", "table"]


WITHOUT_PANDAS = """
import sys

class NoPandas:
    def find_spec(self, name, *rest):
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'")

sys.meta_path.insert(0, NoPandas())
from pathlib import Path
import pyarrow.parquet
from entityspec.export.arrow import from_values
from entityspec.export.tables import TableFile

file = TableFile(Path("infos.parquet"), {}, [])
for value in (0, 0.5):
    file.write({}, {("speed",): from_values([value])})
file.close()
print(pyarrow.parquet.ParquetFile(file.path).read()["speed"].to_pylist())
"""


def test_a_parquet_column_widens_without_pandas(tmp_path):
    pytest.importorskip("pyarrow")
    result = subprocess.run([sys.executable, "-c", WITHOUT_PANDAS], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "[0.0, 0.5]\n", result.stderr
