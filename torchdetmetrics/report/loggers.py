"""Sends figures to Lightning's loggers, each of which has its own call for that."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ..analysis.results import Results
from .mlflow_keys import is_mlflow, mlflow_text
from .overview import overview


def log_figures(results: Results, loggers: Sequence[Any], prefix: str, step: int) -> None:
    """Send the overview's figures to each logger. Those that take no images, such as the CSV one, are skipped."""
    figures, _ = overview(results)
    for name, figure in figures.items():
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
