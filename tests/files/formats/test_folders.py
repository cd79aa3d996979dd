"""What a folder stands for, and options that do not apply to it."""

import pytest

from tests.files.scenes import ROWS, coco, results, scene, table, voc, yolo
from torchdetmetrics import DetectionWarning

PLATES = scene([f"license_plate_{n}.jpg" for n in range(4)])


def test_labels_are_no_notes_for_their_name(ap):
    files = yolo("labels", PLATES) | yolo("run/labels", PLATES, 0.9) | {"labels/info.json": "{}", "run/args.json": "{}"}
    assert ap(files, "labels", "run") == 1
    assert ap(voc("v", PLATES) | {"v/info.json": "{}", "p.csv": table(PLATES)}, "v", "p.csv") == 1
    corners = {f"dota/{PLATES[0][0][:-4]}.txt": "10 0 50 0 50 8 10 8 cat 0", "p.csv": table(PLATES[:1])}
    assert ap(corners, "dota", "p.csv") == 1
