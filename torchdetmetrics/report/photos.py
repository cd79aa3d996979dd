"""Opens a user's picture the way its boxes lie, and compresses it and its details to a given number of bytes."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from .drawing import as_pixels

_LONGEST, _DETAIL_WIDTH = 1280, 280  # pixels of a whole picture, and of a detail
_SLACK = 1.08  # Boxes may reach so far beyond a picture, and the shape of their frame may differ so much.
_UPRIGHT = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2))))  # by EXIF orientation


@dataclass(frozen=True, eq=False, kw_only=True)
class Photo:
    """What is shown behind an image's boxes. All lengths are in the boxes' own units.

    Attributes:
        size: The width and height of the image.
        aspect: Its width over its height on the page, which differs from that of ``size`` if it was stretched.
        data: The picture as a data URL, or nothing; ``problem`` then says why.
        details: For each window, a sharper picture of it, or nothing.
        misfit: Why the boxes do not seem to belong to the picture, if they do not.
    """

    size: tuple[float, float]
    aspect: float
    origin: tuple[float, float] = (0, 0)
    data: str = ""
    details: list[str] = field(default_factory=list)
    problem: str = ""
    misfit: str = ""

    def on_page(self, points: np.ndarray) -> np.ndarray:
        """Return ``[..., 2]`` points on a canvas whose longer side is 1,000 long."""
        return (points - self.origin) / self.size * self.canvas

    @property
    def canvas(self) -> np.ndarray:
        return 1000 * np.array([min(self.aspect, 1), min(1 / self.aspect, 1)])

    def window(self, points: np.ndarray) -> np.ndarray:
        """Return x, y, width and height on the canvas of a 4:3 crop that shows ``[N, 2]`` points and their context."""
        points = self.on_page(points[np.isfinite(points).all(1)]).clip(0, self.canvas)
        low, high = (points.min(0), points.max(0)) if len(points) else (np.zeros(2), self.canvas)
        pixel = 1000 / max(self.size) if max(self.size) > 2 else 1.5
        width = max(((high - low) * (1, 4 / 3)).max() * 1.5, min(96 * pixel, 250))
        size = min(width, (self.canvas * (1, 4 / 3)).max()) * np.array([1, 0.75])
        room = self.canvas - size
        return np.append(np.where(room > 0, ((low + high - size) / 2).clip(0, room.clip(0)), room / 2), size)


def placeholder(frame: np.ndarray, points: np.ndarray, problem: str) -> Photo:
    """Return an empty canvas: the ``frame`` (height, width) if it is known, or else one that holds all ``points``."""
    points = points[np.isfinite(points).all(1)]
    low = points.min(0, initial=0)
    size = frame[::-1] if (frame > 0).all() else (points.max(0, initial=0) - low) * 1.05
    size = size.clip(size.max() / 3) if size.max() > 0 else np.ones(2)
    origin = (0, 0) if (frame > 0).all() else tuple(low)
    return Photo(size=(size[0], size[1]), aspect=size[0] / size[1], origin=origin, problem=problem)


def develop(given: Any, frame: np.ndarray, reach: np.ndarray, crops: Sequence[np.ndarray], most_bytes: float) -> Photo:
    """Return a picture and the details around each of the ``crops``' points, in about ``most_bytes``.

    ``frame`` is the height and width that the boxes lie in, or NaN. ``reach`` is the largest x and y of the objects.
    """
    if isinstance(given, (str, PathLike)):
        with Image.open(given) as opened:
            return _develop(opened, frame, reach, crops, most_bytes, own=True)
    return _develop(given if isinstance(given, Image.Image) else _rgb(given), frame, reach, crops, most_bytes, False)


def _develop(
    image: Image.Image, frame: np.ndarray, reach: np.ndarray, crops: Sequence[np.ndarray], most_bytes: float, own: bool
) -> Photo:
    if image.format == "TIFF":  # Pillow turns it upright as it loads, and then drops the orientation.
        image.load()
    orientation, size = image.getexif().get(ExifTags.Base.Orientation, 1), image.size
    if orientation in (5, 6, 7, 8):  # Some data sets are labeled on the pixels as they are stored.
        as_stored = _misfit(size[::-1], frame, reach) and not _misfit(size, frame, reach)
        orientation, size = (1, size) if as_stored else (orientation, size[::-1])
    units = tuple(frame[::-1]) if (frame > 0).all() else size
    photo = Photo(size=units, aspect=size[0] / size[1])
    windows = [photo.window(points) for points in crops]
    # The picture's longer side at which each crop is sharp, as far as it has the pixels.
    needed = [min(1000 * _DETAIL_WIDTH / window[2], max(size)) for window in windows]
    if own:  # A JPEG decodes much faster at a fraction of its size.
        share = min(max([_LONGEST, *needed]) * 0.7 / max(size), 1)
        image.draft(None, (math.ceil(image.width * share), math.ceil(image.height * share)))
    image = _rgb(image)
    image = image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image
    data, side = _compressed(image, _LONGEST, most_bytes * 0.7)
    scale, blurred = max(image.size) / 1000, np.flatnonzero(np.array(needed) > 1.25 * side)
    details, left = [""] * len(windows), most_bytes - len(data)
    for turn, n in enumerate(blurred.tolist()):
        x, y, across, down = scale * windows[n]
        crop = image.crop((round(x), round(y), round(x + across), round(y + down)))
        detail, sharpness = _compressed(crop, _DETAIL_WIDTH, left / (len(blurred) - turn))
        if sharpness / across > side / max(image.size):
            details[n], left = detail, left - len(detail)
    return Photo(size=units, aspect=photo.aspect, data=data, details=details, misfit=_misfit(size, frame, reach))


def _misfit(size: tuple[int, ...], frame: np.ndarray, reach: np.ndarray) -> str:
    """Say why boxes plainly do not fit a picture of this width and height."""
    picture = f"the picture is {size[0]} by {size[1]}"
    if (frame > 0).all():
        stretch = frame[1] / frame[0] * size[1] / size[0]
        differs = frame.max() > 1 and max(stretch, 1 / stretch) > _SLACK
        return f"The boxes are for {frame[1]:g} by {frame[0]:g} pixels, and {picture}." if differs else ""
    if (reach > _SLACK * np.array(size)).any() or 0 < reach.max() <= _SLACK:
        return f"The objects reach to x = {reach[0]:.4g} and y = {reach[1]:.4g}, and {picture}."
    return ""


def _rgb(image: Any) -> Image.Image:
    """Return 8-bit colors. Deeper pictures, and normalized tensors, are scaled from their own range."""
    if isinstance(image, Image.Image):
        if image.mode == "RGB":
            return image
        if not image.mode.startswith(("I", "F")):
            if image.has_transparency_data and image.format != "TIFF":  # whose fourth band is often infrared
                image = Image.alpha_composite(Image.new("RGBA", image.size, "lightgray"), image.convert("RGBA"))
            return image.convert("RGB")
        image = np.asarray(image)
    return Image.fromarray((as_pixels(image) * 255 + 0.5).astype(np.uint8))


def _compressed(image: Image.Image, longest: float, most_bytes: float) -> tuple[str, int]:
    """Return a JPEG data URL of at most so many characters, and its longer side. Quality goes before pixels do."""
    most_bytes = max(most_bytes, 1000)
    # A photo takes about a tenth of a byte for each pixel, so a larger first try would be in vain.
    longest = min(longest, max(image.size), (10 * most_bytes * max(image.size) / min(image.size)) ** 0.5)
    quality, shape = 80 if most_bytes > max(image.size) ** 2 / 6 else 50, image.size
    image = image.reduce(int(max(shape) / longest))
    while True:
        size = [max(round(side * longest / max(shape)), 1) for side in shape]
        file = io.BytesIO()
        small = image.resize((size[0], size[1]), Image.Resampling.BILINEAR)
        small.info = {}
        small.save(file, "JPEG", quality=quality, optimize=True)
        share = most_bytes / (file.tell() * 4 / 3)
        if share >= 1 or longest <= 32:
            return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}", max(size)
        longest, quality = longest * (1 if quality > 50 else 0.97 * max(share, 0.01) ** 0.6), 50
