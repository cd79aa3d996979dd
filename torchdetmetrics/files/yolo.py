"""YOLO text files: a class, then a box, a polygon or four corners in 0..1, and in predictions the score last."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..geometry.units import OVERSHOOT
from .lines import Lines, label_files
from .records import Records

_OTHER_LAYOUT = (
    "For another layout, name its columns, such as --columns 'class score x1 y1 x2 y2' (or --truth-columns)."
)


def read_yolo(path: Path, kind: str, scored: bool, pose_width: int) -> Records:
    """``pose_width`` numbers follow each box in a pose data set, where they would otherwise read as a polygon."""
    if kind == "keypoints" or (pose_width and kind in ("segm", "rotated")):
        raise ValueError(f"{path}: of YOLO pose files only the boxes are read. Score keypoints from COCO JSON.")
    lines = Lines(label_files(path))
    first = lines.first
    named = np.array([lines.words[start][0].isalpha() for start in first.tolist()], dtype=bool)
    lines.refuse(named, "a class number first", _OTHER_LAYOUT)
    values = lines.numbers()
    posed = (lines.widths >= 5 + pose_width) & bool(pose_width)
    count = lines.widths - 1 - pose_width * posed  # of coordinates, and the score
    if not pose_width and _look_like_poses(lines, values):
        fix = "If they are poses, give their kpt_shape, such as [17, 3], in data.yaml or the file that --names names."
        lines.refuse(~posed, "a box or a polygon, not a box followed by points inside it", fix)
    has_score = count % 2 == 1
    lines.refuse(
        (count < 4) | ((count > 5) & bool(pose_width)), "a class and 4 coordinates, or a polygon", _OTHER_LAYOUT
    )
    if scored:
        lines.refuse(has_score != has_score[:1], "a score at the end of every line or of none")
    else:
        lines.refuse(has_score, "a label, without a score", f"Give the truth first. {_OTHER_LAYOUT}")
    count -= has_score

    owner = np.repeat(np.arange(len(lines)), count // 2)
    starts = np.cumsum(count // 2) - count // 2
    at = first[owner] + 1 + 2 * (np.arange(len(owner)) - starts[owner])
    points = np.stack([values[at], values[at + 1]], 1)
    lines.refuse(np.maximum.reduceat(np.abs(points).max(1), starts) > OVERSHOOT, "coordinates in 0..1", _OTHER_LAYOUT)

    low, is_box = np.minimum.reduceat(points, starts), (count == 4)[:, None]
    size = np.where(is_box, points[starts + 1], np.maximum.reduceat(points, starts) - low)
    boxes = np.hstack([np.where(is_box, points[starts] - size / 2, low), size])
    stems = [file.stem for file in lines.paths]
    records = Records(
        path, lines.place, stems, lines.file, lines.class_ids(values[first]), {"boxes": boxes}, "rel_xywh"
    )
    if has_score.any():
        records.columns["scores"] = values[first + lines.widths - 1]
    if kind in ("segm", "rotated"):
        lines.refuse((size < 0).any(1), "a box of no negative size")
        outlines = [
            [x, y, x + w, y, x + w, y + h, x, y + h] if width == 4 else values[start + 1 : start + 1 + width].tolist()
            for (x, y, w, h), start, width in zip(boxes.tolist(), first.tolist(), count.tolist())
        ]
        records.shapes = [[outline] for outline in outlines] if kind == "segm" else None
        if kind == "rotated":
            closed = [outline[:8] if outline[8:] == outline[:2] else outline for outline in outlines]
            lines.refuse(np.array([len(outline) != 8 for outline in closed]), "a box or four corners")
            records.columns["boxes"], records.box_format = np.reshape(closed, (-1, 8)), "rel_xyxyxyxy"
    return records


def _look_like_poses(lines: Lines, values: np.ndarray) -> bool:
    """Read as a polygon, a pose leaps from its box's centre to the point (width, height) and back into the box."""
    if not len(lines) or lines.widths[0] < 11 or (lines.widths != lines.widths[0]).any():
        return False
    center, size, point = values.reshape(len(lines), -1)[:, 1:7].reshape(-1, 3, 2).transpose(1, 0, 2)
    leaves = (np.abs(size - center) > size / 2).any(1)
    returns = (np.abs(point - center) <= size / 2).all(1) | (point == 0).all(1)
    return bool((leaves & returns).mean() > 0.5)
