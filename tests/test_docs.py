"""Runs each page's ``python`` and ``console`` blocks in order. A ``text`` block right after one is its output."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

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


def test_the_loops_of_the_readme_score_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for _, code, _ in BLOCK.findall((ROOT / "README.md").read_text("utf-8"))[:2]:
        exec(code, names)
    target = {"boxes": torch.tensor([[0.0, 0, 10, 10]]), "labels": torch.tensor([1])}
    model, detector = torch.nn.Module(), names["Detector"]()
    model.forward = lambda images: [target | {"boxes": torch.tensor([[0.0, 0, 8.2, 10]]), "scores": torch.ones(1)}]
    loader, detector.model = torch.utils.data.DataLoader([([torch.rand(3, 32, 32)], [target])], batch_size=None), model
    assert names["validate"](model, loader, "cpu")["map"] == pytest.approx(0.7)
    if names["trainer"].num_devices == 1:  # With several GPUs, it would start this test again in other processes.
        assert names["trainer"].validate(detector, loader, verbose=False)[0]["val_map"] == pytest.approx(0.7)


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / path if path else page
        assert linked.exists() and (not anchor or anchor in anchors(linked)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]
