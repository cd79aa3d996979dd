"""Sends figures to Lightning's loggers, each of which has its own call for that."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from .mlflow_keys import is_mlflow, mlflow_text
from .plots import overview

if TYPE_CHECKING:
    from ..evaluation.evaluation import Evaluation


def log_figures(evaluation: Evaluation, loggers: Sequence[Any], prefix: str, step: int) -> None:
    """Loggers that take no images, such as the CSV one, are passed over."""
    for name, figure in overview(evaluation).items():
        key, image = f"{prefix}/{name}", Image.open(io.BytesIO(figure.png())).convert("RGB")
        for logger in loggers:
            kinds = {kind.__name__ for kind in type(logger).__mro__}
            if "TensorBoardLogger" in kinds:
                logger.experiment.add_image(key, np.asarray(image), step, dataformats="HWC")
            elif is_mlflow(logger):
                logger.experiment.log_image(logger.run_id, image, f"{mlflow_text(key)}/{step:08d}.png")
            elif "CometLogger" in kinds:
                logger.experiment.log_image(image, name=key, step=step)
            elif hasattr(logger, "log_image"):
                logger.log_image(key, [image], step=step)
