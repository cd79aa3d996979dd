"""What Open Images says of its classes in files of their own: the hierarchy, the names, and each image's labels."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from ...ops.indexing import host_ranges
from ..disk import read_text
from ..records import Records, nfc
from ..spelling import option
from .csv_cells import Cells

MACHINE_ID = re.compile(r"/[mg]/\w+")


class _Node(msgspec.Struct):
    label: str = msgspec.field(name="LabelName")
    children: list[_Node] = msgspec.field(name="Subcategory", default_factory=list)


def read_parents(path: Path) -> dict[str, list[str]]:
    """Return every class of a hierarchy with its parents. The root is no class, and parts are not read."""
    try:
        root = msgspec.json.decode(read_text(path, "JSON"), type=_Node)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{path}: expected a tree of 'LabelName' and 'Subcategory', found this: {error}.") from None
    parents: dict[str, list[str]] = {node.label: [] for node in root.children}
    pending = list(root.children)
    while pending:
        node = pending.pop()
        for child in node.children:
            if node.label not in (own := parents.setdefault(child.label, [])):
                own.append(node.label)
        pending += node.children
    return parents


def read_descriptions(path: Path) -> dict[str, str]:
    """Return the name of each class, in the file's order. A name that several have is followed by the class's id."""
    names, text = {}, read_text(path, "class name")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=max(",;\t", key=text.count), skipinitialspace=True)
    for row in ([cell.strip() for cell in each] for each in reader):
        if any(row) and row[0].lower() != "labelname":
            if len(row) < 2 or not all(row[:2]) or any(row[2:]):
                raise ValueError(f"{path}, line {reader.line_num}: expected a LabelName and a name, found {row!r:.80}.")
            names[nfc(row[0])] = nfc(row[1])
    uses = Counter(names.values())
    return {label: name if uses[name] == 1 else f"{name} ({label})" for label, name in names.items()}


def read_image_labels(path: Path) -> tuple[list[str], list[str], np.ndarray]:
    """Return each row's image and class, and ``[N]`` bool: whether the class is present."""
    cells = Cells.named(path, ("ImageID", "LabelName", "Confidence"))
    image, label, confidence = cells.header.box
    values = cells.numbers([confidence])[:, 0]
    cells.raise_for((values != 0) & (values != 1), confidence, "a human's verdict, 0 or 1,")
    for column in (image, label):
        cells.raise_for(np.array([not text for text in cells.texts[column]], dtype=bool), column, "a name")
    return cells.texts[image], cells.texts[label], values == 1


def relatives(labels: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of ``labels``, each once for every class that ``pairs [N, 2]`` give its own, and those classes."""
    pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
    first, stop = np.searchsorted(pairs[:, 0], [labels, labels + 1])
    return np.repeat(np.arange(len(labels)), stop - first), pairs[host_ranges(first, stop - first), 1]


def is_expanded(objects: Records, ancestors: np.ndarray, names: Mapping[int, str]) -> bool:
    """Return whether every box already has a copy for each of the ``ancestors [N, 2]`` of its class."""
    rows, wanted = relatives(objects.labels, ancestors)
    if not len(rows):
        return False
    shape = np.unique(np.column_stack([objects.image, objects.columns["boxes"]]), axis=0, return_inverse=True)[1]
    shape = shape.reshape(-1) * len(names)
    copied = np.isin(shape[rows] + wanted, shape + objects.labels)
    if 0.5 < copied.mean() < 1:
        lacking = int(copied.argmin())
        raise ValueError(
            f"{objects.place_of(int(rows[lacking]))}: most boxes have been copied to their ancestors, but this one has "
            f"no copy as {names[int(wanted[lacking])]!r:.60}. Give the boxes as they were released, or the hierarchy "
            f"that they were expanded with as {option('hierarchy')}."
        )
    return bool(copied.all())
