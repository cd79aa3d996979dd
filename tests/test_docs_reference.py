"""The reference pages, compared with the code in both directions."""

import dataclasses
import inspect
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

import torchdetmetrics
from torchdetmetrics import DetectionMetrics, Evaluation
from torchdetmetrics.cli import cli
from torchdetmetrics.files import read
from torchdetmetrics.protocols import Protocol

DOCS = Path(__file__).parents[1] / "docs"
API, TYPES = ((DOCS / name).read_text("utf-8") for name in ("api.md", "types.md"))
MODULES = ["coco", "extend", "files", "geometry", "huggingface", "lightning", "panoptic", "protocols"]


def section(text, title):
    return text.split(f"\n## {title}\n")[1].split("\n## ")[0]


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in listed if each.name != "self"]


def calls(text):
    """Return the names and the parameters of the calls in the first column of a section's tables."""
    cells = re.findall(r"(?m)^\| (.*?) \|", text)
    return dict(re.findall(r"`([\w.]+)(\(.*?\))`", " ".join(cells)))


@pytest.mark.parametrize(
    ("title", "owner"),
    [
        ("`DetectionMetrics`", DetectionMetrics),
        ("`Evaluation`", Evaluation),
        ("Functions", torchdetmetrics),
        ("Training loops and other interfaces", torchdetmetrics),
        ("Files", torchdetmetrics),
    ],
)
def test_signatures_are_those_of_the_code(title, owner):
    for module in MODULES:
        import_module(f"torchdetmetrics.{module}")
    shown = calls(section(API, title))
    functions = {name: reduce(getattr, name.split("."), owner) for name in shown}
    assert shown and shown == {name: str(inspect.Signature(parameters(each))) for name, each in functions.items()}


@pytest.mark.parametrize(("title", "function"), [("`DetectionMetrics`", DetectionMetrics), ("Files", read)])
def test_options_and_their_defaults_are_those_of_the_code(title, function):
    cells = " ".join(re.findall(r"(?m)^\| (.*?) \|", section(API, title)))
    options = {str(each) for each in parameters(function) if each.kind is each.KEYWORD_ONLY}
    assert set(re.findall(r"`(\w+=[^`]*)`", cells)) == options


def test_every_member_of_an_evaluation_is_listed():
    text = section(API, "`Evaluation`")
    assert not [name for name in dir(Evaluation) if name[0] != "_" and not re.search(rf"`{name}[(`]", text)]


@pytest.mark.parametrize("module", ["", *(f".{name}" for name in MODULES)])
def test_every_public_name_is_listed(module):
    names = getattr(import_module(f"torchdetmetrics{module}"), "__all__", [])
    assert not [name for name in names if not re.search(rf"`(\w+\.)?{name}[(`[]", API + TYPES)]


def test_the_members_of_the_result_types_exist():
    for name, members in re.findall(r"(?m)^\| `(\w+)`.*?\|.*?\|(.*)\|", section(TYPES, "Results: `torchdetmetrics`")):
        kind = getattr(torchdetmetrics, name)
        own = {each.name for each in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
        shown = set(re.findall(r"`([a-z_0-9]+)[`([]", members)) - {"table"}
        assert shown <= own | set(dir(kind)), name
        assert own <= shown or name == "ScoreCurves", name  # Its row says that it has those of a curve.


def test_every_field_of_a_protocol_is_listed():
    text = section((DOCS / "protocols.md").read_text("utf-8"), "Your own")
    assert not [each.name for each in dataclasses.fields(Protocol) if f"`{each.name}`" not in text]


def test_the_options_in_the_pages_are_those_of_the_command():
    known = {name for command in cli.commands.values() for option in command.params for name in option.opts}
    for page in ("files", "formats", "pairing", "troubleshooting", "report", "label_errors", "panoptic", "api"):
        text = re.sub(r"python -m benchmarks.*", "", (DOCS / f"{page}.md").read_text("utf-8"))
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)) <= {*known, "--help"}
