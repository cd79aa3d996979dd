"""Object-detection metrics for PyTorch: exact, on the device, across ranks.

Names load on first use, so that importing the package (as ``--help`` does) does not import torch.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .state.safe_loading import allow_in_torch_load

if TYPE_CHECKING:
    from .analysis.curves import Calibration, Curve, FrocCurve, ScoreCurves
    from .analysis.operating_point import ClassPoint, OperatingPoint
    from .analysis.table import Table
    from .analysis.tide import Errors
    from .evaluation.comparison import Comparison, Estimate, compare
    from .evaluation.evaluation import Evaluation
    from .evaluation.groups import Groups
    from .exceptions import DetectionWarning
    from .functional import box_iou, evaluate, mask_iou
    from .mean_ap import MeanAveragePrecision
    from .metric import DetectionMetrics
    from .panoptic import PanopticQuality
    from .report.drawing import draw_grid, draw_matches

__all__ = [
    "Calibration",
    "ClassPoint",
    "Comparison",
    "Curve",
    "DetectionMetrics",
    "DetectionWarning",
    "Errors",
    "Estimate",
    "Evaluation",
    "FrocCurve",
    "Groups",
    "MeanAveragePrecision",
    "OperatingPoint",
    "PanopticQuality",
    "ScoreCurves",
    "Table",
    "box_iou",
    "compare",
    "draw_grid",
    "draw_matches",
    "evaluate",
    "mask_iou",
]

_HOMES = {
    "Calibration": "analysis.curves",
    "ClassPoint": "analysis.operating_point",
    "Comparison": "evaluation.comparison",
    "Curve": "analysis.curves",
    "DetectionMetrics": "metric",
    "DetectionWarning": "exceptions",
    "Errors": "analysis.tide",
    "Estimate": "evaluation.comparison",
    "Evaluation": "evaluation.evaluation",
    "FrocCurve": "analysis.curves",
    "Groups": "evaluation.groups",
    "MeanAveragePrecision": "mean_ap",
    "OperatingPoint": "analysis.operating_point",
    "PanopticQuality": "panoptic",
    "ScoreCurves": "analysis.curves",
    "Table": "analysis.table",
    "box_iou": "functional",
    "compare": "evaluation.comparison",
    "draw_grid": "report.drawing",
    "draw_matches": "report.drawing",
    "evaluate": "functional",
    "mask_iou": "functional",
}


if "torch" in sys.modules:  # Otherwise the first module that imports torch does it.
    allow_in_torch_load()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
