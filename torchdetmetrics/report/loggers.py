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
from .style import Picture

_TENSORBOARD, _COMET = "TensorBoardLogger", "CometLogger"


def log_figures(results: Results, loggers: Sequence[Any], prefix: str, step: int) -> None:
    """Send the overview's figures to each logger."""
    for name, figure in overview(results)[0].items():
        log_figure(figure, loggers, f"{prefix}/{name}", step)


def takes_images(logger: Any) -> bool:
    """Return whether a logger can be sent a figure, which the CSV one cannot."""
    return is_mlflow(logger) or hasattr(logger, "log_image") or bool(_kinds(logger) & {_TENSORBOARD, _COMET})


def log_figure(figure: Picture, loggers: Sequence[Any], key: str, step: int) -> None:
    """Send a figure to each logger that takes images."""
    image = Image.open(io.BytesIO(figure.png())).convert("RGB")
    for logger in filter(takes_images, loggers):
        if _TENSORBOARD in _kinds(logger):
            logger.experiment.add_image(key, np.asarray(image), step, dataformats="HWC")
        elif is_mlflow(logger):
            logger.experiment.log_image(logger.run_id, image, f"{mlflow_text(key)}/{step:08d}.png")
        elif _COMET in _kinds(logger):
            logger.experiment.log_image(image, name=key, step=step)
        else:
            logger.log_image(key, [image], step=step)


def _kinds(logger: Any) -> set[str]:
    return {kind.__name__ for kind in type(logger).__mro__}
