"""YOLO text files: a class, then a box, a polygon or four corners in 0..1, and in predictions the score last."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ...geometry.units import OVERSHOOT
from ..records import Records
from .base import ReadOptions
from .lines import Lines, TextFormat, label_files

_OTHER_LAYOUT = (
    "For another layout, name its columns, such as --columns 'class score x1 y1 x2 y2' (or --truth-columns)."
)


class YoloText(TextFormat):
    """One text file per image. It is the last resort for text, and so comes last in the registry."""

    name = "yolo"
    shape_kinds = ("boxes", "points", "rotated boxes", "masks")

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        return _read(path, options, scored=False)

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        return _read(path, options, scored=True)


def _read(path: Path, options: ReadOptions, scored: bool) -> Records:
    kind, pose_width = options.shape_kind, options.pose_width
    if pose_width and kind in ("masks", "rotated boxes"):
        raise ValueError(f"{path}: of YOLO pose files only the boxes are read. Score keypoints from COCO JSON.")
    lines = Lines(label_files(path))
    first = lines.first
    named = np.array([lines.words[start][0].isalpha() for start in first.tolist()], dtype=bool)
    lines.raise_for(named, "a class number first", _OTHER_LAYOUT)
    values = lines.numbers()
    posed = (lines.widths >= 5 + pose_width) & bool(pose_width)
    count = lines.widths - 1 - np.where(posed, pose_width, 0)  # coordinates, and any score
    if not pose_width and _look_like_poses(lines, values):
        fix = "If they are poses, give their kpt_shape, such as [17, 3], in data.yaml or the file that --names names."
        lines.raise_for(~posed, "a box or a polygon, not a box followed by points inside it", fix)
    has_score = count % 2 == 1
    wrong_count = (count < 4) | ((count > 5) & bool(pose_width))
    lines.raise_for(wrong_count, "a class and 4 coordinates, or a polygon", _OTHER_LAYOUT)
    if scored:
        lines.raise_for(has_score != has_score[:1], "a score at the end of every line or of none")
    else:
        lines.raise_for(has_score, "a label, without a score", f"Give the ground truth first. {_OTHER_LAYOUT}")
    count -= has_score

    owner = np.repeat(np.arange(len(lines)), count // 2)
    starts = np.cumsum(count // 2) - count // 2
    at = first[owner] + 1 + 2 * (np.arange(len(owner)) - starts[owner])
    points = np.stack([values[at], values[at + 1]], 1)
    outside = np.maximum.reduceat(np.abs(points).max(1), starts) > OVERSHOOT
    lines.raise_for(outside, "coordinates in 0..1", _OTHER_LAYOUT)

    low, is_box = np.minimum.reduceat(points, starts), (count == 4)[:, None]
    size = np.where(is_box, points[starts + 1], np.maximum.reduceat(points, starts) - low)
    boxes = np.hstack([np.where(is_box, points[starts] - size / 2, low), size])
    records = Records(
        path=path,
        place=lines.place,
        images=[file.stem for file in lines.paths],
        image=lines.file,
        labels=lines.class_ids(values[first]),
        columns={"boxes": boxes},
        box_format="rel_xywh",
    )
    if has_score.any():
        records.columns["scores"] = values[first + lines.widths - 1]
    if kind in ("masks", "rotated boxes"):
        lines.raise_for((size < 0).any(1), "a box of no negative size")
        outlines = [
            [x, y, x + w, y, x + w, y + h, x, y + h] if width == 4 else values[start + 1 : start + 1 + width].tolist()
            for (x, y, w, h), start, width in zip(boxes.tolist(), first.tolist(), count.tolist())
        ]
        records.shapes = [[outline] for outline in outlines] if kind == "masks" else None
        if kind == "rotated boxes":
            closed = [outline[:8] if outline[8:] == outline[:2] else outline for outline in outlines]
            lines.raise_for(np.array([len(outline) != 8 for outline in closed]), "a box or four corners")
            records.columns["boxes"], records.box_format = np.reshape(closed, (-1, 8)), "rel_xyxyxyxy"
    return records


def _look_like_poses(lines: Lines, values: np.ndarray) -> bool:
    """Return whether most lines, read as polygons, leap from a box's center to (width, height) and back inside."""
    if not len(lines) or lines.widths[0] < 11 or (lines.widths != lines.widths[0]).any():
        return False
    center, size, point = values.reshape(len(lines), -1)[:, 1:7].reshape(-1, 3, 2).transpose(1, 0, 2)
    leaves = (np.abs(size - center) > size / 2).any(1)
    returns = (np.abs(point - center) <= size / 2).all(1) | (point == 0).all(1)
    return bool((leaves & returns).mean() > 0.5)
