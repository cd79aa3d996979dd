"""YOLO text files: a class, then a box, a polygon, four corners or a pose in 0..1, and any score and track id."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ...exceptions import warn
from ...geometry.units import OVERSHOOT
from ..records import Records
from ..spelling import option
from .base import ReadOptions
from .lines import Lines
from .text import Side, TextFiles, TextFormat, columns_option
from .yolo_poses import pose_shape_of, poses_of, raise_unless_poses

_ENOUGH_LINES = 10  # So many polygons do not all end at the image's lower edge.


class YoloText(TextFormat):
    """One text file per image. It is the last resort for text, and so comes last in the registry."""

    name = "yolo"
    unused_options = ("columns",)
    shape_kinds = ("boxes", "points", "rotated boxes", "masks", "keypoints")

    def only_upright(self, path: Path, options: ReadOptions) -> bool:
        if options.shape_kind != "keypoints":
            return super().only_upright(path, options)
        return bool((TextFiles(path, options, "preds").lines.widths <= 7).all())  # a class, a box, a score and an id

    def read_targets(self, path: Path, options: ReadOptions) -> Records:
        return _read(path, options, "targets")

    def read_preds(self, path: Path, options: ReadOptions) -> Records:
        return _read(path, options, "preds")


def _read(path: Path, options: ReadOptions, side: Side) -> Records:
    files, kind, scored = TextFiles(path, options, side), options.shape_kind, side == "preds"
    lines, first = files.lines, files.lines.first
    example = columns_option(side, "class score x1 y1 x2 y2" if scored else "class x1 y1 x2 y2")
    other_layout = f"For another layout, name its columns, such as {example}."
    named = np.array([lines.words[start][0].isalpha() for start in first.tolist()], dtype=bool)
    lines.raise_for(named, "a class number first", other_layout)
    values = lines.numbers(fix=other_layout)
    pose_shape = pose_shape_of(lines, values, scored, options.pose_shape)
    pose_width = pose_shape[0] * pose_shape[1]
    if kind == "keypoints":
        raise_unless_poses(lines, pose_shape, scored)
    if pose_width and kind in ("masks", "rotated boxes"):
        raise ValueError(f"{path}: expected {kind}, found poses. Score them with {option('iou_type', 'keypoints')}.")
    posed = (lines.widths >= 5 + pose_width) & bool(pose_width)
    count = lines.widths - 1 - posed * pose_width  # coordinates, and any score and track id
    tracked = _tracked(count, values[first + lines.widths - 1], scored)
    has_score = (count - tracked) % 2 == 1
    count -= tracked.astype(np.int64) + has_score

    # A model writes a mask of a few pixels, or of none, without an outline.
    no_outline = (count < 4) & (scored and not pose_width and (kind == "masks" or (count > 4).any()))
    wrong_count = ((count < 4) & ~no_outline) | ((count > 4) & bool(pose_width))
    lines.raise_for(wrong_count, "a class and 4 coordinates, or a polygon", other_layout)
    if scored:
        lines.raise_for(has_score != has_score[:1], "a score at the end of every line or of none", other_layout)
    else:
        lines.raise_for(has_score, "a label, without a score", f"Give the ground truth first. {other_layout}")
    count[no_outline] = 0
    boxes = _boxes(lines, values, count, other_layout)

    if scored and kind == "boxes" and not np.isin(count, (0, 4, 8)).all():  # Four corners are the model's own box.
        warn(
            f"{path}: it has the outlines of masks, and the boxes around them are scored, which are not the model's "
            f"own. Ultralytics saves those with save_json=True. To score masks, give {option('iou_type', 'segm')}."
        )

    is_plain = not posed.any() and (count == 4).all() and kind in ("boxes", "points")
    names = ("class", "cx", "cy", "w", "h", *["score"][: int(has_score.any())], *["_"][: int(tracked.any())])
    labels, columns = lines.class_ids(values[first], other_layout), {"boxes": boxes}
    if kind == "keypoints":
        columns["keypoints"] = poses_of(lines, values, pose_shape, scored)
    if has_score.any():
        columns["scores"] = values[first + lines.widths - 1 - tracked]
    if not scored and (repeated := _repeated(lines, values, boxes, posed, pose_width)).any():
        columns["repeated"] = repeated
        files.notes.append(f"repeated label lines: {repeated.sum():,}")
    of_poses = f"poses of kpt_shape {list(pose_shape)}" if kind == "keypoints" else "the boxes of poses"
    facts = {"the last column is a track id": tracked, of_poses: posed, "some masks are empty": no_outline}
    facts["boxes stand for rectangular masks"] = (count == 4) & (kind == "masks")
    files.notes += [fact for fact, rows in facts.items() if rows.any()]
    records = files.records(
        labels=labels, columns=columns, box_format="rel_xywh", column_names=names if is_plain else ()
    )
    if kind in ("masks", "rotated boxes"):
        lines.raise_for((boxes[:, 2:] < 0).any(1), "a box of no negative size")
        outlines = [
            [x, y, x + w, y, x + w, y + h, x, y + h] if width <= 4 else values[start + 1 : start + 1 + width].tolist()
            for (x, y, w, h), start, width in zip(boxes.tolist(), first.tolist(), count.tolist())
        ]
        records.shapes = [[outline] for outline in outlines] if kind == "masks" else None
        if kind == "rotated boxes":
            closed = [outline[:8] if outline[8:] == outline[:2] else outline for outline in outlines]
            lines.raise_for(np.array([len(outline) != 8 for outline in closed]), "a box or four corners")
            records.columns["boxes"], records.box_format = np.reshape(closed, (-1, 8)), "rel_xyxyxyxy"
    return records


def _tracked(count: np.ndarray, last: np.ndarray, scored: bool) -> np.ndarray:
    """Return which lines end in a track id, from how many numbers follow the class and the last of them.

    A tracker gives no id to some detections, so the lines of an odd and of an even count are judged apart.
    """
    odd, is_whole = count % 2 == 1, last % 1 == 0
    even = ~odd & (count != 4) & (count > 0)
    if scored and even.any() and is_whole[even].all():  # After a score; but a polygon, too, may end in 0 or 1.
        many = even.sum() >= _ENOUGH_LINES and (last[even] == 1).all()
        if many or odd.any() or (count[even] == 6).all() or (last[even] > 1).any():
            return even
    return odd & (is_whole[odd].all() and (last[odd] > 1).any())


def _boxes(lines: Lines, values: np.ndarray, count: np.ndarray, fix: str) -> np.ndarray:
    """Return the xywh box of each line's ``count`` coordinates, which is all 0 if there are none."""
    corners = np.maximum(count // 2, 1)
    owner, starts = np.repeat(np.arange(len(lines)), corners), np.cumsum(corners) - corners
    at = lines.first[owner] + 1 + 2 * (np.arange(len(owner)) - starts[owner])
    points = np.stack([values.take(at, mode="clip"), values.take(at + 1, mode="clip")], 1)
    points[starts[count == 0]] = 0
    lines.raise_for(np.maximum.reduceat(np.abs(points).max(1), starts) > OVERSHOOT, "coordinates in 0..1", fix)
    low, is_box = np.minimum.reduceat(points, starts), (count == 4)[:, None]
    size = np.where(is_box, points[starts + (count == 4)], np.maximum.reduceat(points, starts) - low)
    return np.hstack([np.where(is_box, points[starts] - size / 2, low), size])


def _repeated(lines: Lines, values: np.ndarray, boxes: np.ndarray, posed: np.ndarray, pose_width: int) -> np.ndarray:
    """Return which lines have the class, box and keypoints of an earlier one in their file, as Ultralytics compares."""
    points = np.zeros((len(lines), pose_width if posed.any() else 0))
    points[posed] = values[lines.first[posed, None] + 5 + np.arange(points.shape[1])]
    rows = np.column_stack([lines.file, values[lines.first], boxes, points]) + 0.0  # The sum turns -0.0 into 0.0.
    repeated = np.ones(len(lines), dtype=bool)
    repeated[np.unique(rows.view(f"V{rows.shape[1] * 8}").ravel(), return_index=True)[1]] = False
    return repeated
