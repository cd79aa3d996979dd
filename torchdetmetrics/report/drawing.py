"""Draws images with their objects, true positives, false positives and false negatives."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch
from PIL import Image

from ..analysis.checks import checked_results
from ..config.options import MatchingOptions
from ..config.settings import Settings
from ..inputs.parse import read_side
from ..ops.devices import CPU, no_grad_no_autocast
from ..state.accumulator import Accumulator
from ..structures.instances import Instances, OneImage
from .drawn_shapes import DrawnShapes, drawing_settings, kept_image, matched_shapes

if TYPE_CHECKING:  # It needs matplotlib, and the package's public names must import without it.
    from .style import Picture

# The color and line style of each role, in the order of drawing. They are bright so as to show on photographs.
_STYLES: dict[str, tuple[str, Any]] = {
    "ignored": ("#B0B0B0", ":"),
    "found object": ("#FFFFFF", "-"),
    "missed object": ("#FFD400", "--"),
    "false positive": ("#FF4B33", "-"),
    "true positive": ("#1EE0B0", "-"),
}
_TINY = 0.035  # of the image's longer side: anything smaller gets a ring, and no outline that would hide it
_MOST_CAPTIONS = 25


def draw_matches(
    image: Any,
    pred: Any,
    target: Any,
    score_threshold: float | Mapping[str | int, float] = 0.25,
    iou_threshold: float | None = None,
    *,
    title: str = "",
    **options: Unpack[MatchingOptions],
) -> Picture:
    """Draw one image as a matplotlib figure, matched exactly as the metric would match it.

    Args:
        image: A Pillow image, a path, or a ``[height, width]`` tensor or array with any channels first or last.
        pred: One image's predictions, in any form that the metric takes.
        target: Its target.
        iou_threshold: By default 0.5. For centers it is a distance, by default the loosest.
        options: Those of ``DetectionMetrics``, such as ``iou_type``, ``box_format`` and ``class_names``.
    """
    return draw_grid([image], [pred], [target], score_threshold, iou_threshold, titles=[title], **options)


def draw_grid(
    images: Sequence[Any],
    preds: Sequence[Any],
    targets: Sequence[Any],
    score_threshold: float | Mapping[str | int, float] = 0.25,
    iou_threshold: float | None = None,
    *,
    titles: Sequence[object] | None = None,
    columns: int | None = None,
    **options: Unpack[MatchingOptions],
) -> Picture:
    """Draw several images side by side, each as in :func:`draw_matches` and with its counts."""
    titles = [""] * len(images) if titles is None else titles
    if not len(images) or len({len(images), len(preds), len(targets), len(titles)}) > 1:
        raise ValueError(
            "Expected one or more images, each with its predictions, target and title; found "
            f"{len(images)}, {len(preds)}, {len(targets)} and {len(titles)}."
        )
    settings = Settings.of(options, "A drawing")
    if len(settings.plans) > 1:
        raise ValueError("A drawing shows one iou_type, found several. Draw each by itself.")
    if iou_threshold is not None:
        settings = settings.with_thresholds([iou_threshold])
    settings, pixels = drawing_settings(settings), list(map(as_pixels, images))
    sizes, shapes = [each.shape[:2] for each in pixels], []
    with no_grad_no_autocast():
        for index, size in enumerate(sizes):
            sides = _one("preds", preds, index, settings), _one("targets", targets, index, settings)
            batches = [kept_image(*sides, size, settings)]
            results = checked_results(Accumulator(settings, batches).matches(), settings)[0]
            shapes += matched_shapes(results, batches, [size], score_threshold)
    return grid_of(pixels, sizes, shapes, titles, named=len(images) == 1, columns=columns)


def grid_of(
    pixels: Sequence[np.ndarray],
    sizes: Sequence[tuple[int, ...]],
    shapes: Sequence[tuple[DrawnShapes, DrawnShapes]],
    titles: Sequence[object],
    *,
    named: bool,
    columns: int | None = None,
) -> Picture:
    """Draw each picture at a height and width, with both sides' shapes. If ``named``, captions name the classes."""
    from .style import Picture

    columns = columns or min(math.ceil(math.sqrt(len(pixels))), 4)
    width = 8 if len(pixels) == 1 else 5.5 if named else 3.8  # in inches
    aspects = [min(size[0] / size[1], 2) for size in sizes]
    heights = [width * max(aspects[first : first + columns]) + 0.4 for first in range(0, len(sizes), columns)]
    figure = Picture(figsize=(max(columns * width, 6), sum(heights) + 0.5), layout="constrained")
    cells = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    for index, (picture, size, sides, title) in enumerate(zip(pixels, sizes, shapes, titles)):
        _draw(figure.add_subplot(cells[index]), picture, size, sides, title, named)
    _add_legend(figure, {role for sides in shapes for side in sides for role in side.roles})
    return figure


def _add_legend(figure: Picture, drawn: set[str]) -> None:
    """Name the roles below the images, the ignored only if some are ``drawn``."""
    from matplotlib.lines import Line2D

    roles = [role for role in reversed(_STYLES) if role != "ignored" or role in drawn]
    lines = [Line2D([], [], color=_STYLES[role][0], linestyle=_STYLES[role][1], linewidth=2) for role in roles]
    figure.legend(
        lines, roles, loc="outside lower center", ncols=len(roles), facecolor="0.15", labelcolor="white", framealpha=1
    )


def _one(name: str, side: Any, index: int, settings: Settings) -> Instances:
    """Return one image's predictions or target."""
    own = side[index : index + 1] if isinstance(side, Instances) else side[index]
    return read_side(name, own if isinstance(own, (Instances, OneImage)) else [own], settings.input_spec).to(CPU)


def channels_last(image: Any) -> torch.Tensor:
    """Return an image as ``[height, width, channels]``, which for a tensor is a view."""
    if isinstance(image, (str, PathLike)):
        image = Image.open(image)
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = image.convert("RGB")
    if not isinstance(image, torch.Tensor):
        image = np.asarray(image)
        image = torch.from_numpy(image.astype(np.uint8 if image.dtype == np.uint8 else np.float32))
    given: torch.Tensor = image.detach().as_subclass(torch.Tensor)
    if given.ndim == 3 and given.shape[0] in (1, 3, 4) and given.shape[2] not in (1, 3, 4):
        given = given.permute(1, 2, 0)
    if given.ndim != 2 and not (given.ndim == 3 and given.shape[2] in (1, 3, 4)):
        raise ValueError(
            f"image: expected shape [C, H, W], [H, W, C] or [H, W] with 1, 3 or 4 channels, found {list(given.shape)}."
        )
    return given.unsqueeze(2) if given.ndim == 2 else given


def as_pixels(image: Any) -> np.ndarray:
    """Return ``[height, width, 3]`` in 0..1. Values beyond that range, as after normalizing, are scaled into it."""
    given = channels_last(image)[:, :, :3].cpu()
    values = given.float().numpy() / (255 if given.dtype == torch.uint8 else 1)
    if not (finite := np.isfinite(values)).all():  # Rasters mark pixels without data so.
        values = np.where(finite, values, values[finite].min() if finite.any() else 0)
    low, high = values.min(), values.max()
    if low < 0 or high > 1:
        if values.shape[2] == 1:  # A sensor's few dead or hot pixels would take up the whole range.
            dark, bright = np.quantile(values[::3, ::3], [0.001, 0.999]).tolist()
            room = 2 * (bright - dark) or np.inf  # in which a small object still stands out from the noise
            low, high = max(low, dark - room), min(high, bright + room)
        values = ((values - low) / max(high - low, 1e-12)).clip(0, 1)
    return np.broadcast_to(values, (*values.shape[:2], 3))


def _draw(
    axes: Any, picture: np.ndarray, size: tuple[int, ...], sides: Sequence[DrawnShapes], title: object, named: bool
) -> None:
    """Draw one image with its shapes and counts. Captions give scores, and class names too if ``named``."""
    from .style import label

    height, width = size
    axes.imshow(picture, extent=(0, width, height, 0))
    for role in _STYLES:
        for shapes in sides:
            _draw_role(axes, shapes, role, (height, width))
    captioned = [
        (shapes, row)
        for shapes in sides
        for row, role in enumerate(shapes.roles)
        if role not in ("found object", "ignored")
    ]
    stacked: Counter[tuple[float, ...]] = Counter()  # Captions of one place, as of a class and its parents, form lines.
    for shapes, row in captioned if len(captioned) <= _MOST_CAPTIONS else ():
        text = " ".join(filter(None, (label(shapes.names[row], 16) if named else "", shapes.scores[row])))
        low, high = shapes.extents[row]
        tiny = (high - low).max() < _TINY * max(height, width)
        anchor = (low + high) / 2 if tiny else low.clip(min=0)
        place = tuple((anchor / (_TINY * max(size))).round())
        drop = 10 * stacked[place]
        stacked[place] += bool(text)
        axes.annotate(
            text,
            anchor,
            (11, 4 - drop) if tiny else (2, -9 - drop),
            textcoords="offset points",
            fontsize=8,
            color=_STYLES[shapes.roles[row]][0],
            bbox={"facecolor": "black", "alpha": 0.55, "pad": 1, "linewidth": 0},
        ).set_in_layout(False)
    roles = [*sides[0].roles, *sides[1].roles]
    counts = "TP {}, FP {}, FN {}".format(*map(roles.count, ("true positive", "false positive", "missed object")))
    axes.set_title(f"{label(title, 40)}\n{counts}".strip(), fontsize=9, loc="left")
    axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])


def _draw_role(axes: Any, shapes: DrawnShapes, role: str, size: tuple[int, ...]) -> None:
    """Draw the shapes that have one role, on an image of ``size`` (height, width)."""
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import to_rgba
    from matplotlib.patheffects import withStroke

    rows = np.flatnonzero([own == role for own in shapes.roles])
    if not len(rows):
        return
    color, line = _STYLES[role]
    weight = 0.9 if role in ("found object", "ignored") else 1.6
    style: dict[str, Any] = {
        "linestyles": line,
        "linewidths": weight,
        "path_effects": [withStroke(linewidth=weight + 1.2, foreground="black", alpha=0.5)],
    }
    low, high = shapes.extents[rows].transpose(1, 0, 2)
    tiny = (high - low).max(1) < _TINY * max(size)
    ring = 150 if role == "found object" else 300  # in square points; a matched object's lies inside its detection's
    axes.scatter(*((low + high) / 2)[tiny].T, s=ring, facecolors="none", edgecolors=color, **style)
    if shapes.corners is not None:
        outlines = list(shapes.corners[rows[~tiny]])
        axes.add_collection(PolyCollection(outlines, facecolors="none", edgecolors=color, **style))
    if shapes.points is not None and shapes.points.shape[1] > 1:
        axes.scatter(*shapes.points[rows].reshape(-1, 2).T, s=9, color=color, edgecolors="black", linewidths=0.3)
    if shapes.masks is not None:
        frame = (0, size[1], size[0], 0)
        if role not in ("found object", "ignored"):
            covered = np.atleast_3d(shapes.masks[rows].any(0))
            tint = np.array(to_rgba(color, 0.3), dtype=np.float32)
            axes.imshow(covered * tint, extent=frame, interpolation="nearest")
        for mask in shapes.masks[rows[~tiny]]:
            if mask.any():
                axes.contour(*_around(mask, size), [0.5], colors=color, linestyles=line, linewidths=weight)


def _around(mask: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x, y and the pixels of the box around a mask, with an empty margin in which its outline closes."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    y, x = (
        (np.arange(own[0] - 1, own[-1] + 2) + 0.5) * length / pixels
        for own, length, pixels in zip((rows, columns), size, mask.shape)
    )
    return x, y, np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
