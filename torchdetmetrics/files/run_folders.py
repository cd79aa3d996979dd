"""Knows what Ultralytics leaves in the folder of a run, and which of it holds the predictions."""

from __future__ import annotations

from pathlib import Path

from .disk import files_in
from .image_names import IMAGE_SUFFIXES
from .peek import start_of

_UNSCORED_WIDTHS = (5, 9)  # a class, and a box or four corners
_BESIDE_PICTURES = ("args.yaml", "results.csv", "weights", "crops")


def fullest_predictions(path: Path) -> Path:
    """Return a run's ``predictions.json`` if it holds more than the text files beside it, and else the path itself.

    The text may lack the scores. For masks it has only their outlines, and not the model's boxes.
    """
    results, labels = path / "predictions.json", path / "labels"
    if not (results.is_file() and labels.is_dir()):
        return path
    starts = (start_of(file).strip() for file in files_in(labels, ".txt"))
    first_line = next(filter(None, starts), "").partition("\n")[0]
    return results if len(first_line.split()) in _UNSCORED_WIDTHS or '"segmentation"' in start_of(results) else path


def holds_no_boxes(path: Path) -> bool:
    """Return whether a folder has only pictures, weights and logs, as a run has under the default settings."""
    names = [entry.name.lower() for entry in path.iterdir() if entry.name[0] != "."] if path.is_dir() else []
    return bool(names) and all(name in _BESIDE_PICTURES or name.endswith(IMAGE_SUFFIXES) for name in names)
