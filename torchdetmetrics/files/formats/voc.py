"""Pascal VOC's XML annotations, one file per image."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from ..disk import files_in, read_bytes, read_text, with_progress
from ..records import Records, nfc
from .base import Format, ReadOptions
from .lines import float_or_nan
from .text_columns import voc_splits

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}


class VocXml(Format):
    """Ground truth only. VOC's results are text, which ``TextColumns`` reads."""

    name = "voc"
    description = ".xml files of ground truth"
    lists_all_images = True

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        return bool(files_in(path, ".xml")) if path.is_dir() else path.suffix.lower() == ".xml"

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        """Read only the images of the predictions' splits if a VOC release lists them: it keeps all in one folder."""
        splits = {split for each in options.pred_paths for split in voc_splits(each)}
        files = files_in(path, ".xml") if path.is_dir() else [path]
        lists = [path.absolute().parent / "ImageSets" / "Main" / f"{split}.txt" for split in splits]
        if lists and all(each.is_file() for each in lists):
            wanted = {nfc(stem) for each in lists for stem in read_text(each, "text").split()}
            files = [file for file in files if nfc(file.stem) in wanted]
        rows, sizes = [], []
        for number, file in enumerate(with_progress(files)):
            root = _parse(file)
            # Labeling tools write 0, or nothing, when they could not open the image.
            sizes.append([float_or_nan(root.findtext(f"size/{key}") or "") or math.nan for key in ("height", "width")])
            # Only direct children count: the <part> boxes inside a person are no objects.
            rows += [
                (number, index, *_object(node, f"{file}, object {index}"))
                for index, node in enumerate(root.findall("object"), 1)
            ]
        image, index, names, difficult, boxes = zip(*rows) if rows else [()] * 5
        return Records(
            path=path,
            place=lambda row: f"{files[image[row]]}, object {index[row]}",
            images=[file.stem for file in files],
            image=np.array(image),
            labels=np.array(names, dtype=object),
            columns={"boxes": np.array(boxes), "difficult": np.array(difficult, dtype=bool)},
            box_format="xyxy",
            sizes=np.array(sizes, dtype=np.float64).reshape(-1, 2),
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


def _object(node: Any, place: str) -> tuple[str, int, list[float]]:
    """Return the class name, the difficult flag and the corners of an ``<object>``."""
    name, flag = (node.findtext("name") or "").strip(), (node.findtext("difficult") or "").strip().lower()
    if not name:
        raise ValueError(f"{place}: expected a class in <name>, found none.")
    if flag not in _FLAGS:
        raise ValueError(f"{place}: expected 0 or 1 in <difficult>, found {flag!r:.40}.")
    box = node.find("bndbox")
    texts = [None if box is None else box.findtext(corner) for corner in _CORNERS]
    try:
        return nfc(name), _FLAGS[flag], [float(text or "") for text in texts]
    except ValueError:
        raise ValueError(
            f"{place}: expected numbers for {', '.join(_CORNERS)} in <bndbox>, found {texts!r:.80}."
        ) from None
