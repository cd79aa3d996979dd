"""Lets ``torch.load`` open this package's objects under its default, ``weights_only=True``.

Restoring one of them only checks and stores plain values and tensors. It opens no file and runs no stored code.
"""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from typing import Any

# By module, the classes and the functions that a stored object can name.
_CLASSES = {
    "metric": ["DetectionMetrics"],
    "mean_ap": ["MeanAveragePrecision"],
    "lightning": ["DetectionMetricsCallback"],
    "adapters.coco_params": ["Accumulated", "Params"],
    "protocols": ["Protocol"],
    "geometry.boxes": ["Boxes"],
    "geometry.boxes_3d": ["Boxes3D"],
    "geometry.centers": ["Centers"],
    "geometry.custom": ["Similarity"],
    "geometry.keypoints": ["Keypoints"],
    "geometry.masks": ["Masks"],
    "geometry.rotated": ["RotatedBoxes"],
    "geometry.probiou": ["ProbIoU"],
    "geometry.ultralytics_oks": ["UltralyticsOKS"],
    "presets.crowdpose": ["ByCrowdIndex", "CrowdPoseOKS"],
    "presets.luna16": ["Marks", "WithinRadius"],
    "presets.open_images": ["NoEmptyDetections"],
    "presets.pedestrians": ["ClippedToImage", "Setup"],
    "rules.federated": ["Federated"],
    "statistics.froc": ["Froc"],
    "statistics.miss_rate": ["MissRate"],
    "statistics.raw_ap": ["RawAP"],
    "evaluation.evaluation": ["Evaluation"],
    "evaluation.comparison": ["Comparison", "Estimate"],
    "analysis.curves": ["Calibration", "Curve", "FrocCurve", "ScoreCurves"],
    "analysis.tide": ["Errors"],
    "analysis.operating_point": ["ClassPoint", "OperatingPoint"],
    "analysis.table": ["Table"],
}
_FUNCTIONS = {
    "torchdetmetrics.functional": ["box_iou", "mask_iou"],
    "torchmetrics.metric": ["jit_distributed_available"],
}


@cache
def allow_in_torch_load() -> None:
    """Add this package's classes to torch's safe globals, without importing their modules.

    Importing torchmetrics and Lightning takes seconds, so each class is listed through a placeholder that imports it
    when a file first names it.
    """
    from torch.serialization import add_safe_globals

    paths = [(f"torchdetmetrics.{module}", name) for module, names in _CLASSES.items() for name in names]
    add_safe_globals([(_placeholder(module, name), f"{module}.{name}") for module, name in paths])


def _placeholder(module: str, name: str) -> type:
    def create(placeholder: type, *args: Any) -> Any:
        kind = _allowed_class(module, name)
        return kind.__new__(kind, *args)

    return type(name, (), {"__new__": create})


def _allowed_class(module: str, name: str) -> Any:
    """Import a class, and allow it and the functions that its state can name."""
    from torch.serialization import add_safe_globals

    kind = getattr(import_module(module), name)
    import_module("torchdetmetrics.functional")
    functions = [
        getattr(sys.modules[home], each) for home in _FUNCTIONS.keys() & sys.modules for each in _FUNCTIONS[home]
    ]
    add_safe_globals([(kind, f"the imported {module}.{name}"), *functions])  # Its own path is the placeholder's.
    return kind
