"""DOTA's protocol for aerial images, as its development kit has it."""

from __future__ import annotations

from ..protocols import VOC07

# Task 1 measures the quadrilaterals themselves. Task 2, ``iou_type="bbox"``, adds a pixel to sizes as VOC does.
DOTA = VOC07.replace(name="dota", iou_type="rotated", strictly_above=True)
