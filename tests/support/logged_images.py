"""Runs the callback with log_images, and shows what it drew."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

from torchdetmetrics.report import loggers
from torchdetmetrics.session import watched_images


def scene(number, size=(48, 64)):
    """A bright rectangle on noise, as (image, prediction, target). Only even numbers' scores reach 0.5."""
    image = 0.3 * torch.rand(3, *size, generator=torch.Generator().manual_seed(number))
    x, y = 4 + 2 * number, 4 + number
    mask = torch.zeros(1, *size, dtype=torch.bool)
    mask[:, y : y + 16, x : x + 20] = True
    target = {"boxes": torch.tensor([[x, y, x + 20.0, y + 16]]), "labels": torch.tensor([0]), "masks": mask}
    return image.masked_fill(mask, 1), target | {"scores": torch.tensor([0.4 if number % 2 else 0.8])}, target


def as_lists(scenes):
    """The images, the targets, and the predictions for the step to return."""
    images, preds, targets = map(list, zip(*scenes))
    return images, targets, preds


@contextmanager
def drawings():
    """Collects each figure as its key, and for each of its images the picture, its size, both sides and the title."""
    grids, seen = [], []

    def grid_of(*columns, named):
        grids.append(list(zip(*columns)))
        return mock.Mock()

    with (
        mock.patch.object(watched_images, "grid_of", grid_of),
        mock.patch.object(loggers, "takes_images", lambda _: True),
        mock.patch.object(loggers, "log_figure", lambda figure, _, key, step: seen.append((key, grids.pop()))),
    ):
        yield seen


def assert_on_the_rectangle(drawn, slack=0.01):
    """Every shape lies where the picture is bright, to within a share of its longer side."""
    for pixels, size, sides, _ in drawn:
        rows, columns = np.nonzero(pixels.min(2) > 165)
        expected = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]])
        assert len(sides[1].roles) == 1
        for shapes in sides:
            assert abs(shapes.extents - expected * size[0] / len(pixels)).max(initial=0) <= slack * max(size)
            for mask in () if shapes.masks is None else shapes.masks:
                assert abs(mask.mean() - len(rows) / pixels[..., 0].size) < 0.02
            for points in (shapes.corners, shapes.points):
                assert points is None or np.allclose(np.stack([points.min(1), points.max(1)], 1), shapes.extents)
