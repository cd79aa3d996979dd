"""Says where files that were read without an error still look like a mistake."""

from __future__ import annotations

import numpy as np

from ..exceptions import warn
from .formats.base import Format
from .records import Records, preview

_ENOUGH_ROWS = 50  # Fewer show no pattern.
_HIGH_CUT = 0.2  # Tools cut at 0.25 or more for display, and at 0.1 or less for evaluation.
_UNPAIRED_SHARE = 1 / 10  # of each side's rows
_HOW_TO_SCORE = {"yolo": "Ultralytics saves them with save_conf=True.", "csv": "Call their column 'score'."}


def check_scores(preds: Records, format: Format) -> None:
    """Warn of predictions without scores, and note if the low scores are missing."""
    scores = preds.columns.get("scores")
    if scores is None and len(preds.image):
        warn(
            f"{preds.path}: the predictions have no 'score', so they rank in the file's order, and AP means little. "
            f"{_HOW_TO_SCORE.get(format.name, 'Save the scores.')} If this is the ground truth, give it first."
        )
    elif scores is not None and len(scores) >= _ENOUGH_ROWS and _HIGH_CUT <= scores.min() < scores.max() <= 1:
        preds.notes.append(f"no score is below {scores.min():.3g}; if lower ones were cut off, AP is too low")


def check_unpaired(objects: Records, preds: Records, image: np.ndarray) -> None:
    """Warn if each side has many rows in images that the other does not name, as when some files were renamed.

    Args:
        image: ``[D]`` the index of each detection's image. Those that the ground truth does not name come last.
    """
    strays = image >= len(objects.images)
    if strays.sum() < max(_ENOUGH_ROWS, _UNPAIRED_SHARE * len(image)) or not len(objects.image):
        return
    left_out = ~np.isin(objects.image, image)
    if left_out.mean() >= _UNPAIRED_SHARE:
        theirs, ours = (
            preview((side.file_names or side.images)[n] for n in np.unique(side.image[rows]))
            for side, rows in ((preds, strays), (objects, left_out))
        )
        warn(
            f"{preds.path}: {strays.sum():,} detections are in images without labels ({theirs}), and "
            f"{left_out.sum():,} objects in images without detections ({ours}). All count as errors. If those are "
            "the same images, give them the same names."
        )
