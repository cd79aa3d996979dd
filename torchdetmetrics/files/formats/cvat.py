"""CVAT's XML for images: one file with all images and their shapes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...masks.rle import MAX_PIXELS
from ..disk import files_in, with_progress
from ..records import Records
from .base import Format, ReadOptions
from .drawings import Drawings, Shape, ellipse, flags_in, rectangle, runs_of
from .folders import other_splits
from .notes import skipped
from .xml_files import parse_xml, root_tag

_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "polygon": ("points",),
    "mask": ("left", "top", "width", "height", "rle"),
}


class CvatXml(Format):
    """Ground truth only. A folder stands for the one such file in it."""

    name = "cvat"
    description = "CVAT's .xml file of ground truth"
    unused_options = ("columns",)
    shape_kinds = ("boxes", "points", "rotated boxes", "masks")
    lists_all_images = True

    def locate(self, path: Path) -> Path:
        path = super().locate(path)
        files = files_in(path, ".xml") if path.is_dir() else []
        return files[0] if len(files) == 1 and root_tag(files[0]) == "annotations" else path

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        return path.suffix.lower() == ".xml" and root_tag(path) == "annotations"

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        root = parse_xml(path)
        if root.find("track") is not None:
            raise ValueError(
                f"{path}: expected CVAT's XML for images, found its tracks for video. Export the task as "
                "'CVAT for images 1.1' or 'COCO 1.0'."
            )
        images = root.findall("image")
        if root.tag != "annotations" or (not images and root.find("meta") is None):
            raise ValueError(f"{path}: expected CVAT's <annotations> with <image> elements, found other XML.")
        others = other_splits((image.get("subset", "") for image in images), options.split, path)
        drawings = Drawings(path, options.shape_kind)
        for image in with_progress([each for each in images if each.get("subset", "") not in others], "images"):
            if not (name := image.get("name")):
                raise ValueError(f"{path}, line {image.sourceline}: expected the name of the <image>, found none.")
            drawings.add_image(name, image.get("height"), image.get("width"))
            for node in image:
                if node.tag in _ATTRIBUTES:
                    _add(node, f"{path}, line {node.sourceline}", drawings)
                else:
                    drawings.left_out[str(node.tag)] += 1
        return drawings.records(skipped([f"the subset {name}" for name in sorted(others)]))


def _add(node: Any, place: str, drawings: Drawings) -> None:
    texts = [node.get(name, "") for name in _ATTRIBUTES[node.tag]]
    try:
        if node.tag == "polygon":
            shape = Shape("polygon", list(map(float, texts[0].replace(";", ",").split(","))))
        elif node.tag == "mask":
            shape = _mask(texts, drawings.sizes[-1] if drawings.kind == "masks" else None)
        else:
            shape = (rectangle if node.tag == "box" else ellipse)(*map(float, [*texts, node.get("rotation", 0)]))
    except (ValueError, OverflowError) as error:
        expected = f"numbers for {', '.join(_ATTRIBUTES[node.tag])} in <{node.tag}>"
        raise ValueError(f"{place}: expected {expected}, found {texts!r:.80}: {error!s:.80}.") from None
    flags = flags_in(((each.get("name", ""), each.text or "") for each in node), place)
    group = node.get("group_id", "0")
    drawings.add(node.get("label", ""), shape, place, flags, None if group == "0" else group)


def _mask(texts: list[str], size: Sequence[float] | None) -> Shape:
    """Return a mask, whose runs go row by row through its box and begin with background."""
    left, top, width, height = (int(float(text)) for text in texts[:4])
    box = rectangle(left, top, left + width, top + height).outline
    if size is None:
        return Shape("mask", box)
    counts = list(map(int, texts[4].split(",")))
    if min(counts) < 0 or sum(counts) != width * height or width * height > MAX_PIXELS:
        raise ValueError(f"the runs must fill the box, of at most {MAX_PIXELS:,} pixels")
    patch = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(height, width)
    return Shape("mask", box, runs_of(patch, left, top, size))
