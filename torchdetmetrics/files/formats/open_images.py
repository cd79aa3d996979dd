"""Open Images' table of boxes with the files that go with it, and the challenge's submissions."""

from __future__ import annotations

import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...geometry.units import OVERSHOOT
from ...presets.open_images import OPEN_IMAGES
from ...protocols import Protocol
from ...rules.hierarchy import Hierarchy
from ...structures.instances import NEGATIVE_CLASSES, POSITIVE_CLASSES
from ..disk import read_text
from ..peek import start_of
from ..records import Records, factorize, preview
from ..spelling import option
from ..text_content import is_number
from .base import ReadOptions
from .csv_header import has_columns
from .csv_table import CsvTable, labels_of_texts, tables_in
from .open_images_classes import MACHINE_ID, is_expanded, read_descriptions, read_image_labels, read_parents, relatives

_BOX_COLUMNS = ("ImageID", "LabelName", "XMin", "XMax", "YMin", "YMax")
_SUBMISSION = re.compile(r'\s*"?image_?id"?\s*[,;\t]\s*"?PredictionString"?\s*?[\r\n]', re.IGNORECASE)
# The usual names of the files for the challenge's 500 classes, and for all 600.
_HIERARCHIES = (
    ["challenge-2019-label500-hierarchy.json", "bbox_labels_500_hierarchy.json"],
    ["bbox_labels_600_hierarchy.json"],
)
_DESCRIPTIONS = (
    ["challenge-2019-classes-description-500.csv", "challenge-2018-class-descriptions-500.csv"],
    ["class-descriptions-boxable.csv", "oidv7-class-descriptions-boxable.csv"],
)


class OpenImagesTables(CsvTable):
    """A table in Open Images' layout is an ordinary one, unless its classes are that data set's or the user says so."""

    name = "openimages"
    shape_kinds = ("boxes", "points")
    companions = ("image_labels", "hierarchy", "class_descriptions")

    def locate(self, path: Path) -> Path:
        """Return the only table of boxes in a folder, or in its ``annotations``."""
        for folder in (path / "annotations", path):
            if folder.is_dir() and any(folder.glob("*.csv")):
                tables = tables_in(folder, options := ReadOptions(shape_kind="boxes"))
                return tables[0] if len(tables) == 1 and super().recognizes_targets(folder, options) else path
        return path

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        asked = _judges_by_labels(options.protocol) or {*self.companions} & {*options.companions.stated}
        return has_columns(path, _BOX_COLUMNS) and bool(asked or MACHINE_ID.search(start_of(path)))

    def recognizes_preds(self, path: Path, options: ReadOptions) -> bool:
        return bool(_SUBMISSION.match(start_of(path) + "\n"))

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        records = super().read_targets(path, options)
        written, index = factorize(records.labels.tolist())
        written = list(map(str, written))
        labels_file, hierarchy, descriptions = _companions(records, written, options)
        parents, names = (
            read_parents(hierarchy) if hierarchy else {},
            read_descriptions(descriptions) if descriptions else {},
        )
        images, labels, present = read_image_labels(labels_file) if labels_file else ([], [], np.zeros(0, dtype=bool))
        if descriptions and written and names.keys().isdisjoint(written):
            raise ValueError(
                f"{descriptions}: expected first a LabelName such as {written[0]!r}, found {preview(names)}."
            )
        if hierarchy:
            records.raise_for(
                np.array([label not in parents for label in written], dtype=bool)[index],
                lambda row: (
                    f"expected a class of {hierarchy}, found {written[index[row]]!r:.60}. Give the hierarchy of these "
                    f"boxes as {option('hierarchy')}."
                ),
            )
        # Image labels cover thousands of classes that have no boxes. Only a hierarchy or descriptions tell which.
        known = {*written, *(parents or names or labels)}
        ids = {
            label: n for n, label in enumerate([*(each for each in names if each in known), *sorted(known - {*names})])
        }
        records.labels = np.array([ids[label] for label in written], dtype=np.int64)[index]
        records.categories, records.aliases = {n: names.get(label, label) for label, n in ids.items()}, ids
        records.numbers_as_names = "never"
        records.parents = {ids[label]: [ids[each] for each in own] for label, own in parents.items() if own} or None

        labeled = len(records.images)
        records.images, image = factorize([*records.images, *images])
        if records.file_names:
            records.file_names += records.images[labeled:]
        label = np.array([ids.get(each, -1) for each in labels], dtype=np.int64)
        pairs = np.array(Hierarchy(records.parents or {}).pairs, dtype=np.int64).reshape(-1, 2)
        ancestors = pairs[pairs[:, 0] != pairs[:, 1]]
        for key, rows, further in (
            (POSITIVE_CLASSES, present, ancestors),
            (NEGATIVE_CLASSES, ~present, ancestors[:, ::-1]),
        ):
            rows = rows & (label >= 0)
            records.class_lists[key] = _by_image(image[labeled:][rows], label[rows], further, len(records.images))
        if is_expanded(records, ancestors, records.categories):
            records.parents = {}
            records.notes.append("its boxes have already been copied to their ancestors, and are not copied again")
        return records

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        """Read a submission. Its lines can be longer than a table's cells may be."""
        text = read_text(path, "text") + "\n"
        if not (header := _SUBMISSION.match(text)):
            raise ValueError(f"{path}: expected the header ImageId,PredictionString, found {text[:60]!r}.")
        names, lines, counts, classes, values = [], [], [], [], []
        for number, line in enumerate(text.splitlines()[(skip := len(header[0].splitlines())) :], skip + 1):
            name, *rest = (each.strip(' \t"') for each in re.split("[,;\t]", line, maxsplit=1))
            words = "".join(rest).split()
            if name or words:
                own, words[:] = words[::6], (word for n, word in enumerate(words) if n % 6)
                try:
                    values.append(np.array(words, dtype=np.float64).reshape(len(own), 5))
                    if not name or any("." in label and is_number(label) for label in set(own)):
                        raise ValueError
                except ValueError:
                    raise ValueError(
                        f"{path}, line {number}: expected an image, and then LabelName Confidence XMin YMin XMax YMax "
                        f"for each box; found {line!r:.100}."
                    ) from None
                names.append(name)
                lines.append(number)
                counts.append(len(own))
                classes += own
        table, line_of = np.concatenate([np.zeros((0, 5)), *values]), np.repeat(np.arange(len(lines)), counts)
        images, image = factorize(names)
        relative = not (np.abs(table[:, 1:]) > OVERSHOOT).any()
        box_format = (options.box_format or "xyxy").removeprefix("rel_")
        return Records(
            path=path,
            place=lambda row: f"{path}, line {lines[line_of[row]]}",
            images=images,
            images_are_ids=True,
            image=image[line_of],
            labels=labels_of_texts(classes),
            columns={"boxes": table[:, 1:], "scores": table[:, 0]},
            box_format=f"rel_{box_format}" if relative else options.box_format or box_format,
        )

    def protocol(self, targets: Records) -> Protocol:
        return OPEN_IMAGES.replace(class_parents=targets.parents)


def _judges_by_labels(protocol: Protocol | None) -> bool:
    return protocol is not None and any(POSITIVE_CLASSES in rule.class_lists for rule in protocol.rules)


def _companions(records: Records, classes: list[str], options: ReadOptions) -> list[Path | None]:
    """Return the image labels, the hierarchy and the descriptions. The challenge's score needs the first two."""
    path, protocol, find = records.path, options.protocol, options.companions.find
    scored = protocol is None or _judges_by_labels(protocol)
    stem, release = path.stem.removesuffix("_expanded"), int("challenge" not in path.stem)
    usual = [
        f"{each.replace('bbox', kind)}{ending}.csv"
        for ending in ("", "_expanded")
        for each in dict.fromkeys([stem, re.sub(r"^oidv\d-", "", stem)] * ("bbox" in stem))
        for kind in ("human-imagelabels-boxable", "human-imagelabels")[1 - release :]
    ]
    labels = find("image_labels", path, usual, records.notes, "Open Images' image-level labels" * scored)
    is_official = any(map(MACHINE_ID.fullmatch, classes))
    settled = stem != path.stem and (labels is None or labels.stem.endswith("_expanded"))
    needed = scored and is_official and not settled and not (protocol and protocol.class_parents)
    return [
        labels,
        find(
            "hierarchy", path, _HIERARCHIES[release] * is_official, records.notes, "the hierarchy of classes" * needed
        ),
        find("class_descriptions", path, _DESCRIPTIONS[release] * is_official, records.notes),
    ]


def _by_image(image: np.ndarray, labels: np.ndarray, further: np.ndarray, images: int) -> list[list[int]]:
    """Return each image's classes, with the ``further [N, 2]`` ones that they imply."""
    rows, implied = relatives(labels, further)
    keys = np.unique(np.concatenate([image << 32 | labels, image[rows] << 32 | implied]))
    bounds, classes = np.searchsorted(keys >> 32, np.arange(images + 1)).tolist(), (keys & 0xFFFFFFFF).tolist()
    return [classes[first:stop] for first, stop in pairwise(bounds)]
