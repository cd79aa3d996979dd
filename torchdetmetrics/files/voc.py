"""Pascal VOC's XML annotations, one file an image."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from .disk import files_in, read_bytes, read_text, with_progress
from .records import Records, plain

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}


def read_voc(path: Path, splits: set[str]) -> Records:
    """A VOC release keeps all its splits in one folder. If it lists the images of these ``splits``, only they count."""
    files = files_in(path, ".xml") if path.is_dir() else [path]
    lists = [path.absolute().parent / "ImageSets" / "Main" / f"{split}.txt" for split in splits]
    if lists and all(each.is_file() for each in lists):
        wanted = {plain(stem) for each in lists for stem in read_text(each, "text").split()}
        files = [file for file in files if plain(file.stem) in wanted]
    rows, sizes = [], []
    for number, file in enumerate(with_progress(files)):
        root = _parse(file)
        sizes.append([_size(root.findtext(f"size/{key}")) for key in ("height", "width")])
        # Only direct children count: the <part> boxes inside a person are no objects.
        rows += [
            (number, index, *_object(node, f"{file}, object {index}"))
            for index, node in enumerate(root.findall("object"), 1)
        ]
    image, index, names, difficult, boxes = zip(*rows) if rows else [()] * 5
    return Records(
        path,
        lambda row: f"{files[image[row]]}, object {index[row]}",
        [file.stem for file in files],
        np.array(image, dtype=np.int64),
        np.array(names, dtype=object),
        {"boxes": np.array(boxes, dtype=np.float64).reshape(-1, 4), "difficult": np.array(difficult, dtype=bool)},
        "xyxy",
        sizes=np.array(sizes, dtype=np.float64).reshape(-1, 2),
        complete=True,
    )


def _parse(file: Path) -> Any:
    data = read_bytes(file, "XML")
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, DefusedXmlException, LookupError, ValueError) as error:
        raise ValueError(f"{file}: expected well-formed XML without entity declarations, found {error}.") from None
    if root.tag != "annotation":
        raise ValueError(f"{file}: expected Pascal VOC's <annotation> as the root element, found <{root.tag:.60}>.")
    return root


def _size(text: str | None) -> float:
    """Labelling tools write 0, or nothing, when they could not open the image."""
    try:
        return float(text or 0) or math.nan
    except ValueError:
        return math.nan


def _object(node: Any, place: str) -> tuple[str, int, list[float]]:
    name, flag = (node.findtext("name") or "").strip(), (node.findtext("difficult") or "").strip().lower()
    if not name:
        raise ValueError(f"{place}: expected a class in <name>, found none.")
    if flag not in _FLAGS:
        raise ValueError(f"{place}: expected 0 or 1 in <difficult>, found {flag!r:.40}.")
    box = node.find("bndbox")
    texts = [None if box is None else box.findtext(corner) for corner in _CORNERS]
    try:
        return plain(name), _FLAGS[flag], [float(text or "") for text in texts]
    except ValueError:
        raise ValueError(
            f"{place}: expected numbers for {', '.join(_CORNERS)} in <bndbox>, found {texts!r:.80}."
        ) from None
