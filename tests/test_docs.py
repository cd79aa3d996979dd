"""Runs each page's ``python`` and ``console`` blocks in order. A ``text`` block right after one is its output."""

import contextlib
import inspect
import io
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import torchdetmetrics
from torchdetmetrics.cli import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(python|console)\n(.*?)```(?:\s*```text\n(.*?)```)?", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for language, code, expected in BLOCK.findall(page.read_text("utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
            for line in code.splitlines() if language == "console" else ():
                done = CliRunner().invoke(cli, shlex.split(line)[2:], catch_exceptions=False)
                assert done.exit_code == 0, done.output
                print(done.output)
        assert not expected or output.getvalue().split() == expected.split(), output.getvalue()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert not [link for link in links if not (page.parent / link).exists()]


def test_the_api_page_names_everything():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    names = [*torchdetmetrics.__all__, *inspect.signature(torchdetmetrics.DetectionMetrics.__init__).parameters]
    names += [name for name in dir(torchdetmetrics.Evaluation) if not name.startswith("_")]
    assert not [name for name in names if f"`{name}" not in text and name != "self"]
