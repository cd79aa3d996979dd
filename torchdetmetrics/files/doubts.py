"""Says where files that were read without an error still look like a mistake."""

from __future__ import annotations

from ..exceptions import warn
from .formats.base import Format
from .records import Records

_ENOUGH_ROWS = 50  # Fewer show no pattern.
_HIGH_CUT = 0.2  # Tools cut at 0.25 or more for display, and at 0.1 or less for evaluation.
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
