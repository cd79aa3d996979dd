"""Pascal VOC's XML annotations, one file per image."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..disk import image_name, read_text, with_progress
from ..records import Records, nfc
from .base import Format, ReadOptions
from .drawings import Drawings, Shape, flags_in, rectangle
from .folders import candidates, files_of_split
from .label_folders import ALL_SPLITS
from .notes import skipped
from .text_columns import voc_splits
from .xml_files import parse_xml, root_tag, tag_of

_BOXES = {"robndbox": ("cx", "cy", "w", "h", "angle"), "bndbox": ("xmin", "ymin", "xmax", "ymax")}
_OTHER_SHAPES = {"polygon", "points", "rotated_bndbox", "obb", "angle"}


class VocXml(Format):
    """Ground truth only. VOC's results are text, which ``TextColumns`` reads."""

    name = "voc"
    description = ".xml files of ground truth"
    unused_options = ("columns",)
    shape_kinds = ("boxes", "points", "rotated boxes")
    lists_all_images = True

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        files = candidates(path, ".xml")
        return any(file == path or root_tag(file) in ("annotation", "annotations", "") for file in files)

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        files, notes = _files(path, options)
        drawings, others = Drawings(path, options.shape_kind), {}
        for file in with_progress(files):
            root = parse_xml(file)
            if tag_of(root) != "annotation":
                others[file] = tag_of(root)
                continue
            size = _texts(_children(root).get("size", ()))
            drawings.add_image(image_name(file, path), size.get("height"), size.get("width"))
            # The <part> boxes inside a person are no objects, and some tools write an empty <object/> for none.
            objects = (node for node in root.iter("{*}object", "{*}Object", "{*}OBJECT") if len(node))
            for index, node in enumerate(objects, 1):
                _add(node, f"{file}, object {index}", drawings)
        if not drawings.images:
            file, found = next(((file, f"<{tag:.60}>") for file, tag in others.items()), (path, "no file"))
            fix = " Name one of CVAT's files itself." if found == "<annotations>" else ""
            raise ValueError(f"{file}: expected Pascal VOC's <annotation> as the root element, found {found}.{fix}")
        return replace(drawings.records(notes + skipped(others)), images_are_stems=True)


def _files(path: Path, options: ReadOptions) -> tuple[list[Path], list[str]]:
    """Return the files of the split that is given, or else the predictions'. A VOC release keeps all in one folder."""
    files, notes = files_of_split(path, ".xml", options.split)
    splits = {options.split} if options.split else {split for each in options.pred_paths for split in voc_splits(each)}
    lists = [path.absolute().parent / "ImageSets" / "Main" / f"{split}.txt" for split in sorted(splits)]
    if options.split and options.split != ALL_SPLITS and lists[0].parent.is_dir() and not lists[0].is_file():
        raise ValueError(f"{lists[0]}: expected the list of the split {options.split!r}, found nothing there.")
    if lists and all(each.is_file() for each in lists):
        lines = [nfc(line.strip()) for each in lists for line in read_text(each, "text").splitlines()]
        wanted = {*lines, *(word for line in lines for word in line.split())}
        listed = [file for file in files if nfc(file.stem) in wanted or nfc(image_name(file, path)) in wanted]
        if len(listed) < len(files):
            notes.append(f"skipped {len(files) - len(listed):,} files that {lists[0].name} does not list")
        files = listed
    return files, notes


def _children(node: Any) -> dict[str, Any]:
    return {tag_of(child): child for child in reversed(node)}


def _texts(node: Any) -> dict[str, str]:
    return {tag: child.text or "" for tag, child in _children(node).items()}


def _add(node: Any, place: str, drawings: Drawings) -> None:
    children = _children(node)
    texts = {tag: child.text or "" for tag, child in children.items()}
    if not texts.get("name", "").strip():
        raise ValueError(f"{place}: expected a class in <name>, found none.")
    if drawings.kind == "rotated boxes" and (others := children.keys() & _OTHER_SHAPES):
        raise ValueError(f"{place}: expected a rotated box as <robndbox>, found <{min(others)}>. Export it as DOTA.")
    for attribute in map(_texts, children.get("attributes", ())):  # as CVAT writes them
        texts.setdefault(attribute.get("name", ""), attribute.get("value", ""))
    shape = _box(children, texts.get("rotation") or "0", place)
    drawings.add(texts["name"], shape, place, flags_in(texts.items(), place))


def _box(children: dict[str, Any], degrees: str, place: str) -> Shape:
    """Return a ``<bndbox>``, or roLabelImg's ``<robndbox>``, whose angle is clockwise and in radians."""
    tag = "robndbox" if "robndbox" in children else "bndbox"
    texts = list(map(_texts(children.get(tag, ())).get, _BOXES[tag]))
    try:
        values = [float(text or "") for text in (*texts, degrees)]
    except ValueError:
        expected = f"numbers with a decimal point for {', '.join(_BOXES[tag])} in <{tag}>"
        raise ValueError(f"{place}: expected {expected}, found {texts!r:.80}.") from None
    if tag == "robndbox":
        x, y, width, height, radians, _ = values
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2, math.degrees(radians)]
    if not all(map(math.isfinite, values)) or values[2] < values[0] or values[3] < values[1]:
        raise ValueError(f"{place}: expected a finite box of no negative size, found {values[:4]}.")
    return rectangle(*values)
