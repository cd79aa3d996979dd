"""The galleries of a report: errors by kind, likely label errors, the worst images, and changes between models."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ..analysis.breakdown import error_shares
from ..analysis.changes import CHANGES, Changes
from ..analysis.label_issues import ISSUE_KINDS, find_label_issues
from ..analysis.match_tables import ERROR_KINDS, NONE
from ..statistics.match_index import FALSE_POSITIVE, TRUE_POSITIVE
from .galleries import Case, Gallery
from .marks import Model
from .wording import CHANGE_TEXTS, ERRORS


def _case(image: Any, title: str, text: str, *panels: list) -> Case:
    classes = {mark.name for marks in panels for mark in marks}
    return Case(image=int(image), title=title, text=text, panels=list(panels), classes=classes)


def _similarity(model: Model, value: float) -> str:
    return f"{model.diagnosis.results.plan.geometry.threshold_name} {abs(value):.2f}"


def error_galleries(model: Model) -> list[Gallery]:
    """Return for each kind of error the false positives with the highest scores, or the largest missed objects."""
    detections, objects, found = model.diagnosis.detections, model.diagnosis.objects, []

    def false_positive(rows: np.ndarray, n: int) -> Case:
        row, text = rows[n], "no object nearby"
        *cause, own = marks = model.marks(row, detections.cause[row])
        if cause:
            text = f"{_similarity(model, detections.cause_similarity[row])} with labeled {cause[0].name}"
        if cause and ERROR_KINDS[detections.error[row]] == "duplicate":
            marks = [*model.marks(objects.match[detections.cause[row]]), *marks]
        return _case(detections.image[row], f"{own.name} {own.score}", text, marks)

    def missed(rows: np.ndarray, n: int) -> Case:
        marks = model.marks(objects=rows[n])
        return _case(objects.image[rows[n]], marks[0].name, f"missed object #{marks[0].place}", marks)

    for kind, (title, text, _) in ERRORS.items():
        side = objects if kind == "missed" else detections
        rows = np.flatnonzero(side.error == ERROR_KINDS.index(kind))
        low, high = np.hsplit(side.box[rows], 2)
        weight = np.prod(high - low, 1) if side is objects else model.diagnosis.scores[rows]
        rows, describe = rows[np.argsort(-weight, kind="stable")], missed if side is objects else false_positive
        text += " The largest come first." if side is objects else " The highest scores come first."
        columns: dict[str, Any] = {"images": side.image[rows], "classes": side.class_index[rows]}
        found.append(Gallery(key=f"error-{kind}", title=title, text=text, case=partial(describe, rows), **columns))
    return found


def label_gallery(model: Model) -> Gallery:
    """Return the likely label errors, the most likely first."""
    issues, diagnosis = find_label_issues(model.diagnosis), model.diagnosis

    def case(n: int) -> Case:
        marks = model.marks(issues.detection[n], [issues.object[n], issues.other_object[n]])
        marks = [mark._replace(role="model" if mark.score else "label") for mark in marks]
        parts = [f"detected {m.name} {m.score}" if m.score else f"labeled {m.name} #{m.place}" for m in marks]
        parts += [] if np.isnan(issues.similarity[n]) else [_similarity(model, issues.similarity[n])]
        parts.append(f"likelihood {issues.likelihood[n]:.2f}")
        title = list(ISSUE_KINDS)[issues.kind[n]].replace("_", " ").capitalize()
        return _case(issues.image[n], title, ", ".join(parts), marks)

    labeled = np.append(diagnosis.objects.class_index, NONE)[issues.object]
    classes = np.where(labeled == NONE, np.append(diagnosis.detections.class_index, NONE)[issues.detection], labeled)
    return Gallery(
        key="labels", title="Likely label errors", text="", images=issues.image, classes=classes, case=case, shown=24
    )


def worst_gallery(model: Model) -> Gallery:
    """Return the images with errors, by the share that those make up."""
    detections, objects = model.diagnosis.detections, model.diagnosis.objects
    sides = ((detections, TRUE_POSITIVE), (detections, FALSE_POSITIVE), (objects, FALSE_POSITIVE))
    count = len(model.diagnosis.frames)
    right, false, missed = (np.bincount(side.image[side.outcome == own], minlength=count) for side, own in sides)
    images = np.argsort(-error_shares(right, false + missed), kind="stable")[: np.count_nonzero(false + missed)]

    def case(n: int) -> Case:
        image = images[n]
        marks, errors = model.marks_of(image), false[image] + missed[image]
        text = f"{false[image]:,} false positive{'s' * int(false[image] != 1)}, {missed[image]:,} missed"
        title, wrong = f"{errors:,} wrong, {right[image]:,} right", [m for m in marks if m.role in ("fp", "missed")]
        classes = {mark.name for mark in wrong}
        return Case(image=int(image), title=title, text=text, panels=[marks], classes=classes, whole=True)

    return Gallery(key="worst", title="Worst images", text="", images=images, classes=np.zeros_like(images), case=case)


def change_galleries(changes: Changes, before: Model, after: Model, key: str) -> list[Gallery]:
    """Return for each kind of change its cases, each as both models have it."""
    models, found = (before, after), []

    def case(kind: str, n: int) -> Case:
        panels, owner = [], changes.owner(kind)
        for model, row in zip(models, changes.rows[kind][:, n]):
            objects, detections = model.diagnosis.objects, model.diagnosis.detections
            if CHANGES[kind][1]:
                panels.append(model.marks([objects.match[row], objects.cause[row]], row))
            else:
                panels.append([] if row == NONE else model.marks(row, detections.cause[row]))
        own, row = models[owner].diagnosis, changes.rows[kind][owner, n]
        side, mark = own.objects if CHANGES[kind][1] else own.detections, panels[owner][-1]
        text = "" if CHANGES[kind][1] else f"{ERRORS[str(ERROR_KINDS[side.error[row]])][0].lower()} error"
        found = _case(side.image[row], f"{mark.name} {mark.score}", text, *panels)
        found.models = models
        return found

    for kind, (title, text) in CHANGE_TEXTS.items():
        own, rows = models[changes.owner(kind)].diagnosis, changes.rows[kind][changes.owner(kind)]
        side, text = own.objects if CHANGES[kind][1] else own.detections, text.format(a=before.name, b=after.name)
        columns = {"images": side.image[rows], "classes": side.class_index[rows]}
        found.append(Gallery(key=f"{key}-{kind}", title=title, text=text, case=partial(case, kind), **columns))
    return found
