"""Lays out marks as SVG paths and captions."""

from __future__ import annotations

from typing import Any

import numpy as np

from .marks import ROLES, Mark
from .photos import Photo

_MOST_CAPTIONS, _MOST_LISTED, _LONGEST_NAME = 20, 25, 24
_TINY = 0.012  # of the width shown: anything smaller gets a ring


def overlay(marks: list[Mark], photo: Photo, window: np.ndarray | None = None, captions: bool = True) -> dict[str, Any]:
    """Return one path for each role, the captions and the list of marks, on the whole canvas or in a ``window``."""
    left, top, width, height = (0, 0, *photo.canvas) if window is None else window
    across = 1000 if window is None else width
    size, digits = across / (52 if window is None else 15), 0 if across > 400 else 1
    ranked = sorted(marks, key=lambda mark: list(ROLES).index(mark.role))
    points = photo.on_page(np.array([mark.corners for mark in ranked]).reshape(-1, 4, 2)).clip(-1e4, 1e4)
    lows, highs = points.min(1).tolist(), points.max(1).tolist()
    paths = dict.fromkeys(reversed(ROLES), "")
    placed: list[dict[str, Any]] = []
    for mark, own, (x1, y1), (x2, y2) in zip(ranked, points.reshape(-1, 8).tolist(), lows, highs):
        if x1 != x1 or y1 != y1:  # An empty mask has no outline.
            continue
        if max(x2 - x1, y2 - y1) < _TINY * across:
            radius = across * (0.03 if window is not None else 0.012) * (1 if mark.score else 0.7)
            x1, y1, y2 = (x1 + x2) / 2 - radius, (y1 + y2) / 2 - radius, (y1 + y2) / 2 + radius
            arc = f"a{radius:.1f} {radius:.1f} 0 1 0 "
            paths[mark.role] += f"M{x1:.1f} {y1 + radius:.1f}{arc}{2 * radius:.1f} 0{arc}{-2 * radius:.1f} 0z"
        elif own[1] == own[3] and own[2] == own[4]:
            paths[mark.role] += f"M{x1:.{digits}f} {y1:.{digits}f}H{x2:.{digits}f}V{y2:.{digits}f}H{x1:.{digits}f}z"
        else:
            paths[mark.role] += f"M{' '.join(f'{each:.{digits}f}' for each in own)}z"
        if not captions or len(placed) == _MOST_CAPTIONS or (window is None and mark.role in ("object", "ignored")):
            continue
        text = f"{_short(mark.name)} {mark.score}".strip()
        length = 0.6 * size * len(text)
        x = max(min(x1, left + width - length), left + size / 5)
        # A detection is named above its box, and an object below. A caption that would cover another moves or goes.
        rows = (y1 - size / 3, y1 + size, y2 - size / 3) if mark.score else (y2 + size, y2 - size / 3, y1 + size)
        for y in (min(max(y, top + size), top + height - size / 3) for y in rows):
            if not any(abs(y - o["y"]) < size and o["x"] - length < x < o["x"] + o["length"] for o in placed):
                placed.append({"role": mark.role, "text": text, "x": x, "y": y, "length": length})
                break
    return {
        "paths": {role: path for role, path in paths.items() if path},
        "captions": placed,
        "size": size,
        "listed": {role: _listed(own) for role in ROLES if (own := [mark for mark in marks if mark.role == role])},
    }


def _listed(marks: list[Mark]) -> str:
    """Return detections with their scores, or objects with their indexes."""
    texts = [f"{_short(mark.name)} {mark.score or f'#{mark.place}'}" for mark in marks[:_MOST_LISTED]]
    return ", ".join(texts) + ", and more" * (len(marks) > _MOST_LISTED)


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
