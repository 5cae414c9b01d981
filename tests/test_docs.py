"""The code of the README and the manual runs, and their links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.extras import ABSENT, skip_without_extra

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("docs/guide/*.md")])]
RUN_TESTS = "\n[test() for name, test in list(globals().items()) if name.startswith('test_')]"  # that a page defines


def code_of(page, mark="python"):
    """Blocks that are marked `py` need more than the page's own script, such as a server or an earlier command."""
    return "\n".join(re.findall(rf"^```{mark}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))


def run_python(arguments, folder):
    run = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, encoding="utf-8")
    if run.returncode and run.stderr:
        skip_without_extra(run.stderr.splitlines()[-1])
    assert run.returncode == 0, run.stderr


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_of(page) + RUN_TESTS, "utf-8")
    run_python([script], tmp_path)


@pytest.mark.parametrize(("module", "is_skipped"), [("torch", True), ("troch", False), ("torch.nnn", False)])
def test_a_misspelt_import_is_no_reason_to_skip(module, is_skipped):
    assert bool(ABSENT.match(f"ModuleNotFoundError: No module named {module!r}")) == is_skipped


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_shows_its_example_and_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert (ROOT / "docs/examples/gems.py").read_text("utf-8") in readme
    listed = re.findall(r"^\| \[.*?\]\((?:docs/)?(?:guide/)?(.*?)\)", readme, re.MULTILINE)
    assert {page.name for page in PAGES} - set(listed) == {"README.md", "index.md"}  # the site's front page


def test_the_site_lists_every_page():
    listed = (ROOT / "docs/index.md").read_text("utf-8").splitlines()
    names = {page.relative_to(ROOT / "docs").with_suffix("").as_posix() for page in PAGES[2:]}
    assert names - set(listed) == {"index"}


@pytest.mark.slow
def test_the_commands_of_the_readme_lead_to_a_replay_and_a_bot(tmp_path):
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples", ignore=shutil.ignore_patterns("node_modules"))
    lines = re.findall(r"^entityspec (.*)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    few = ["--episodes", "2"]
    shorter = {"check": few, "train": ["--steps", "256", "--envs", "16"], "eval": few, "record": few}
    for line in lines:
        words = [word for word in shlex.split(line, comments=True) if word != "--open"]
        run_python(["-m", "entityspec.cli", "--traceback", *words, *shorter.get(words[0], [])], tmp_path)
    assert "miner" in (tmp_path / "runs/gems.html").read_text("utf-8")
    run_python(["-c", code_of(ROOT / "README.md", "py")], tmp_path)
