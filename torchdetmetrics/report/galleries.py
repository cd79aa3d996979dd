"""Chooses the cases that a report shows from ranked candidates, and turns their images into what the page draws."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from ..exceptions import warn
from .image_source import ImageSource, NoPictureError
from .marks import Mark, Model, points_of
from .overlay import overlay
from .photos import Photo, develop, placeholder

_MOST_IMAGES, _MOST_CASES, _PER_CLASS, _PER_IMAGE = 160, 480, 4, 2
_PAGE_BYTES, _MOST_BYTES_OF_ONE = 8_500_000, 300_000
_MARK_BYTES, _LAYER_BYTES, _PANEL_BYTES = 60, 4000, 1200  # about what each takes of the page, apart from pictures
_THREADS = 4


@dataclass(eq=False, kw_only=True)
class Case:
    """One card: for each model the marks that its crop shows. With ``whole``, it shows the whole image."""

    image: int
    title: str
    text: str
    panels: list[list[Mark]]
    classes: set[str]
    whole: bool = False
    models: Sequence[Model] = ()  # whose the panels are, if there are several
    rank: int = 0
    view: dict[str, Any] = field(default_factory=dict)  # its window, detail and overlays, once the image is opened


@dataclass(eq=False, kw_only=True)
class Gallery:
    """Candidates from the worst on, by their ``images`` and ``classes``. ``case(n)`` describes the n-th."""

    key: str
    title: str
    text: str
    images: np.ndarray
    classes: np.ndarray
    case: Callable[[int], Case]
    shown: int = 12  # before the reader asks for more, or for a class
    cases: list[Case] = field(default_factory=list)


def choose_cases(galleries: Sequence[Gallery], source: ImageSource, models: int) -> None:
    """Give each gallery its worst cases and then, as far as there is room, the worst of each class for the filter."""
    wishes, of_classes, orders = [], [], []
    for number, gallery in enumerate(galleries):
        absent = source.absent[gallery.images] & source.many_absent
        # Neither placeholders nor one crowded image may fill the first rows. The very worst still follow them.
        order = np.lexsort([_turns(gallery.images) >= _PER_IMAGE, absent])
        orders.append(np.argsort(order))
        wishes += [(0, place, number, row) for place, row in enumerate(order[: gallery.shown].tolist())]
        wishes += [(1, row, number, row) for row in range(min(gallery.shown, len(order)))]
        turns = _turns(gallery.classes[order])
        places = np.flatnonzero(turns < _PER_CLASS).tolist()
        of_classes += [(absent[order[n]], turns[n], n, number, int(order[n])) for n in places]
    of_classes.sort()
    # The classes take turns, so that the filter finds something for the rare ones too.
    turns = _turns(np.array([galleries[number].classes[row] for *_, number, row in of_classes]))
    wishes += [(1 + turn, *each[2:]) for turn, each in zip(turns.tolist(), of_classes)]
    images: set[int] = set()
    chosen: set[tuple[int, int]] = set()
    for *_, number, row in sorted(wishes):
        image = int(galleries[number].images[row])
        if len(chosen) < _MOST_CASES and (image in images or len(images) * models < _MOST_IMAGES):
            chosen.add((number, row))
            images.add(image)
    for number, row in sorted(chosen, key=lambda each: orders[each[0]][each[1]]):
        galleries[number].cases.append(case := galleries[number].case(row))
        case.rank = row + 1


def _turns(values: np.ndarray) -> np.ndarray:
    """Return for each value how many equal ones come before it."""
    order = np.argsort(values, kind="stable")
    return (np.arange(len(values)) - np.searchsorted(values[order], values[order]))[np.argsort(order)]


def scenes(galleries: Sequence[Gallery], models: Sequence[Model], source: ImageSource, bar: Any) -> list[dict]:
    """Open each image that a case lies in. Return what the viewer shows of it, and give its cases their views."""
    cases: dict[int, list[Case]] = {}
    for case in (case for gallery in galleries for case in gallery.cases):
        cases.setdefault(case.image, []).append(case)
    bar.total += len(cases)
    marks = {image: [model.marks_of(image) for model in models] for image in cases}
    found, errors, first = [], [], models[0].diagnosis
    for image, job in _jobs(cases, marks, first.frames, source):
        try:
            photo = job.result()
        except Exception as error:  # Decoders, and a user's function, may raise anything.
            every = [
                mark for own in (*marks[image], *(p for case in cases[image] for p in case.panels)) for mark in own
            ]
            photo = placeholder(first.frames[image], points_of(every), _problem(error))
            errors.append(f"{source.name(image)}: {error}")
        for case, detail in zip(cases[image], photo.details or [""] * len(cases[image])):
            window = photo.window(_crop(case))
            panels = [overlay(own, photo, window, captions=not case.whole) for own in case.panels]
            case.view = {"window": window, "detail": detail, "panels": panels, "problem": photo.problem}
            case.view |= {"name": source.name(image), "key": f"{image}-{cases[image].index(case)}"}
            case.view["focus"] = () if case.whole else tuple(window)
        layers = [
            {"name": model.name, "counts": model.counts_of(image), **overlay(own, photo)}
            for model, own in zip(models, marks[image])
        ]
        names = {"name": source.name(image), "id": first.results.image_ids[image]}
        found.append({"image": image, "photo": photo, "layers": layers, **names})
        bar.update()
    if source.given and errors and len(errors) == len(found):
        warn(f"The report shows no picture ({errors[0]:.200}). Check images, and pass file_names={{image_id: name}}.")
    return found


def _crop(case: Case) -> np.ndarray:
    return points_of([] if case.whole else [mark for marks in case.panels for mark in marks])


def _problem(error: Exception) -> str:
    if isinstance(error, NoPictureError):
        return str(error)
    return "image not found" if isinstance(error, (FileNotFoundError, KeyError)) else "image cannot be read"


def _jobs(
    cases: dict[int, list[Case]], marks: dict[int, list[list[Mark]]], frames: np.ndarray, source: ImageSource
) -> Iterator[tuple[int, Future[Photo]]]:
    """Yield each image with its picture. A user's function is called in this thread, and few pictures are held."""
    weights = {image: 5 + len(own) ** 0.5 for image, own in cases.items()}
    markup = sum(_LAYER_BYTES + _MARK_BYTES * len(layer) for layers in marks.values() for layer in layers)
    markup += _PANEL_BYTES * sum(len(case.panels) for own in cases.values() for case in own)
    unit = (_PAGE_BYTES - markup) / max(sum(weight for image, weight in weights.items() if not source.absent[image]), 1)
    waiting: deque[tuple[int, Future[Photo]]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for image, own in cases.items():
            reach = np.nan_to_num(points_of([mark for mark in marks[image][0] if not mark.score])).max(0, initial=0)
            most_bytes = min(unit * weights[image], _MOST_BYTES_OF_ONE)
            job: Future[Photo] = Future()
            try:
                given = source.fetch(image)
                job = pool.submit(develop, given, frames[image], reach, list(map(_crop, own)), most_bytes)
                if isinstance(given, Image.Image) or hasattr(given, "shape"):
                    job.exception()  # This waits, since the function may reuse its picture for the next image.
            except Exception as error:
                job.set_exception(error)
            waiting.append((image, job))
            if len(waiting) > _THREADS:
                yield waiting.popleft()
        yield from waiting
