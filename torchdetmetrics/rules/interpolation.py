"""How a protocol averages the envelope of a precision-recall curve into AP."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..ops.devices import upload
from ..ops.indexing import take


class Interpolation(ABC):
    """AP is a weighted mean of the envelope. A rule says how that weight is spread over recall."""

    @abstractmethod
    def weight_reached(self, true_positives: Tensor, objects: Tensor) -> Tensor:
        """Return how much weight lies at or below each recall ``true_positives / objects``."""

    @abstractmethod
    def total_weight(self, objects: Tensor) -> Tensor | float:
        """Return the whole weight of curves with so many objects."""


class ExactArea(Interpolation):
    """The area under the envelope, as VOC has measured it since 2010."""

    def weight_reached(self, true_positives: Tensor, objects: Tensor) -> Tensor:
        return true_positives.double()

    def total_weight(self, objects: Tensor) -> Tensor:
        return objects.double()


@dataclass(frozen=True)
class AtPoints(Interpolation):
    """The mean of the envelope at the recall values of a ``grid``, as in COCO."""

    grid: tuple[float, ...]

    def weight_reached(self, true_positives: Tensor, objects: Tensor) -> Tensor:
        return _reached(self.grid, np.ones(len(self.grid)), true_positives, objects, inclusive=True)

    def total_weight(self, objects: Tensor) -> float:
        return float(len(self.grid))


@dataclass(frozen=True)
class Trapezoid(Interpolation):
    """The trapezoid rule over a ``grid``, as in Ultralytics.

    Its linear interpolation reads the envelope at the next true positive even where recall equals a grid point, and
    reads 0 at the final recall. That is why a perfect detector gets 0.995.
    """

    grid: tuple[float, ...]

    def weight_reached(self, true_positives: Tensor, objects: Tensor) -> Tensor:
        weights = np.convolve(np.diff(self.grid), [0.5, 0.5])
        return _reached(self.grid, weights, true_positives, objects, inclusive=False)

    def total_weight(self, objects: Tensor) -> float:
        return 1.0


def _reached(
    grid: tuple[float, ...], weights: np.ndarray, true_positives: Tensor, objects: Tensor, inclusive: bool
) -> Tensor:
    device = objects.device
    points = torch.bucketize(true_positives.double().div_(objects), upload(grid, device, np.float64), right=inclusive)
    return take(upload(np.concatenate([[0], np.cumsum(weights)]), device), points).masked_fill_(true_positives == 0, 0)
