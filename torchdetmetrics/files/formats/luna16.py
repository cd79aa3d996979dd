"""LUNA16's tables: nodules, excluded findings, the list of scans, and marks."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from ...exceptions import warn
from ...presets.luna16 import LUNA16
from ...protocols import Protocol
from ..disk import read_text
from ..records import Records, factorize, preview
from ..result import counted
from .base import Format, ReadOptions
from .csv_cells import Cells
from .csv_header import has_columns

_PLACE = ("seriesuid", "coordX", "coordY", "coordZ")


class Luna16Tables(Format):
    """Points in millimeters. The excluded findings join the nodules as objects with the flag ``ignore``."""

    name = "luna16"
    description = "a .csv or .tsv file"
    shape_kinds = ("points",)
    image_key = "id"
    unused_options = ("columns", "split")
    companions = ("excluded", "scans")

    def locate(self, path: Path) -> Path:
        return path

    def recognizes_targets(self, path: Path, options: ReadOptions) -> bool:
        return has_columns(path, _PLACE)

    recognizes_preds = recognizes_targets

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        notes: list[str] = []
        usual = [f"{path.stem}_excluded{path.suffix}"]
        excluded = options.companions.find("excluded", path, usual, notes, "LUNA16's excluded findings")
        usual = [path.name.replace("annotations", "seriesuids"), "seriesuids.csv"]
        listing = options.companions.find("scans", path, usual, notes, "the list of all scans")
        tables = [_table(each, "diameter_mm") for each in (path, excluded) if each]
        scans = [scan for _, own, _ in tables for scan in own]
        values, nodules = np.concatenate([own for *_, own in tables]), len(tables[0][1])
        images, image = factorize([*(listed := _listed_scans(listing) if listing else []), *scans])
        ignored = np.arange(len(scans)) >= nodules
        records = Records(
            path=path,
            place=lambda row: tables[0][0].place(row) if row < nodules else tables[1][0].place(row - nodules),
            images=images,
            image=image[len(listed) :],
            labels=np.zeros(len(scans)),
            categories={0: "nodule"},
            # Protocols differ in which flag they read.
            columns={"points": values[:, :3], "diameter": values[:, 3], "ignore": ignored, "iscrowd": ignored},
            lists_all_images=bool(listing),
            only_listed_images=bool(listing),
            notes=notes,
        )
        if listing and len(images) > len(listed):
            records = records.of_images(np.arange(len(images)) < len(listed))
            if lost := nodules - int((~records.columns["ignore"]).sum()):
                problem = f"{counted(lost, 'nodule')} in scans that {listing} does not list"
                if lost == nodules:
                    raise ValueError(f"{path}: all {problem}: it has {preview(listed)}, and they {preview(scans)}.")
                warn(f"{path}: left out {problem}, as LUNA16's script does.")
                notes.append(f"left out {problem}")
        flagged = int(records.columns["ignore"].sum())
        notes.append(f"{counted(len(records.image) - flagged, 'nodule')} and {counted(flagged, 'excluded finding')}")
        return records

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        cells, scans, values = _table(path, "probability")
        images, image = factorize(scans)
        return Records(
            path=path,
            place=cells.place,
            images=images,
            image=image,
            labels=np.full(len(scans), "nodule", dtype=object),
            columns={"points": values[:, :3], "scores": values[:, 3]},
        )

    def protocol(self, targets: Records) -> Protocol:
        return LUNA16


def _scan_id(text: str) -> int | str:
    """Return digits as a number, so that 00783 is 783, and a series UID as it is."""
    return int(whole[1]) if (whole := re.fullmatch(r"([0-9]{1,18})([.,]0)?", text)) else text


def _table(path: Path, last: str) -> tuple[Cells, list[int | str], np.ndarray]:
    """Return the cells, each row's scan, and ``[N, 4]``: the point and the ``last`` column."""
    cells = Cells.named(path, (*_PLACE, last))
    scan, *columns = cells.header.box
    names, index = factorize(cells.texts[scan])
    cells.raise_for(np.array([not name for name in names], dtype=bool)[index], scan, "a scan")
    values, ids = cells.numbers(columns), list(map(_scan_id, names))
    for column, own in zip(columns, values.T):
        cells.raise_for(np.isnan(own), column, "a number")
    return cells, [ids[each] for each in index.tolist()], values


def _listed_scans(path: Path) -> list[int | str]:
    """Return each scan of a file with one on each line once."""
    scans = []
    for number, line in enumerate(read_text(path, "text").splitlines(), 1):
        text = line.strip(' \t,;"')
        if text and text.lower() != "seriesuid" and not line.lower().lstrip('"').startswith("sep="):
            if not re.fullmatch(r"[\w./-]+", text):
                raise ValueError(f"{path}, line {number}: expected the id of one scan, found {line!r:.80}.")
            scans.append(_scan_id(text))
    if not scans:
        raise ValueError(f"{path}: expected the id of a scan on each line, found none.")
    return list(dict.fromkeys(scans))
