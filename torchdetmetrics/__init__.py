"""Object-detection metrics for PyTorch: exact, on the device, across ranks.

Names load on first use, so that importing the package (as ``--help`` does) does not import torch.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .state.safe_loading import allow_in_torch_load

if TYPE_CHECKING:
    from .evaluation.comparison import compare
    from .evaluation.evaluation import Evaluation
    from .exceptions import DetectionWarning
    from .functional import box_iou, evaluate, mask_iou
    from .mean_ap import MeanAveragePrecision
    from .metric import DetectionMetrics
    from .panoptic import PanopticQuality
    from .report.drawing import draw_grid, draw_matches

__all__ = [
    "DetectionMetrics",
    "DetectionWarning",
    "Evaluation",
    "MeanAveragePrecision",
    "PanopticQuality",
    "box_iou",
    "compare",
    "draw_grid",
    "draw_matches",
    "evaluate",
    "mask_iou",
]

_HOMES = {
    "DetectionMetrics": "metric",
    "DetectionWarning": "exceptions",
    "Evaluation": "evaluation.evaluation",
    "MeanAveragePrecision": "mean_ap",
    "PanopticQuality": "panoptic",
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
