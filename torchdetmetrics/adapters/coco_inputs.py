"""Reads ``COCO`` objects and predictions as pycocotools does, also where the metrics would refuse or warn."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..config.settings import Settings
from ..files.formats.coco_annotations import read_annotations
from ..files.formats.coco_results import read_results
from ..files.reading import class_list_instances
from ..files.side import Side
from ..inputs.parse import InputSpec, read_side
from ..inputs.prepare import integer_labels
from ..masks.forms import reordered
from ..ops.collector import collector_paused
from ..ops.devices import upload
from ..ops.indexing import ranks_in_runs, stable_order, take
from ..rules.status import Chunk, Rule, Status
from ..state.ground_truth import GroundTruth
from ..structures.instances import Batch, Instances


class NegativeAreas(Rule):
    """A detection of negative area lies in no area range, so it is no false positive."""

    def detection_status(self, chunk: Chunk, objects: Status) -> Status:
        areas = chunk.preds.columns.get("area")
        return Status(ignored=None if areas is None else areas < 0)


@dataclass(frozen=True, eq=False)
class CocoTruth(GroundTruth):
    """A ground truth that also brings each batch into the form that pycocotools would see.

    Attributes:
        pooled: Under ``useCats = 0``, the categories that count as one class, in the order that breaks ties.
    """

    pooled: Sequence[int] | None = None

    def read(self, given_preds: Any, given_targets: Any, input_spec: InputSpec) -> Batch:
        batch = super().read(given_preds, given_targets, input_spec)
        if batch.preds.box_format != "xyxy" or not batch.preds.row_count:
            return batch
        boxes = batch.preds.columns["boxes"]  # This is a copy already. Its sizes are rounded to its own dtype.
        boxes[:, 2:].sub_(boxes[:, :2])
        return Batch(preds=replace(batch.preds, box_format="xywh"), targets=batch.targets)

    def attach(self, batch: Batch) -> Batch:
        batch = super().attach(batch)
        preds = batch.preds.with_columns(labels=integer_labels(batch.preds, "preds").clamp(min=-1))
        # A box of negative size overlaps nothing, and keeps its area.
        if preds.box_format == "xywh" and preds.row_count:
            boxes = preds.columns["boxes"]
            area = preds.columns["area"] if "area" in preds.columns else boxes[:, 2].double() * boxes[:, 3]
            lowest = upload([-np.inf, -np.inf, 0, 0], preds.device, np.float32)
            preds = preds.with_columns(area=area, boxes=torch.maximum(boxes, lowest))
        if self.pooled is None:
            return replace(batch, preds=preds)
        return Batch(preds=_as_one_class(preds, self.pooled), targets=_as_one_class(batch.targets, self.pooled))


def _as_one_class(side: Instances, categories: Sequence[int]) -> Instances:
    """Return each image's rows in the order of these categories and with the label 0. All others become padding."""
    table = sorted({-1: -1, **{category: place for place, category in enumerate(categories) if category >= 0}}.items())
    known, places = upload(np.array(table).T, side.device, np.int64)
    labels, image = side.columns["labels"].long(), side.image_of_rows()
    found = torch.searchsorted(known, labels).clamp_(max=len(known) - 1)
    place = take(places, found).masked_fill_(take(known, found) != labels, -1)
    order = stable_order(image * (len(categories) + 1) + place)
    columns = {key: take(column, order) for key, column in (side.columns | {"labels": place.clamp(max=0)}).items()}
    if side.masks is None:
        return replace(side, columns=columns)
    in_image = take(ranks_in_runs(image, upload(side.counts, side.device, np.int64)), order).cpu().split(side.counts)
    return replace(side, columns=columns, masks=list(map(reordered, side.masks, in_image)))


def dataset_of(name: str, coco: Any) -> dict[str, Any]:
    """Return the contents of a ``COCO`` object, which may also be given themselves."""
    dataset = getattr(coco, "dataset", coco)
    if not isinstance(dataset, dict):
        raise TypeError(
            f"{name}: expected a COCO object, such as pycocotools' COCO(path) or what its loadRes() returns, found "
            f"{type(coco).__name__}. Of torchvision's CocoDetection, pass its `coco`."
        )
    return dataset


def _selected(dataset: dict[str, Any], images: Collection[Any], categories: Sequence[int]) -> list[dict[str, Any]]:
    """Return the annotations of these images and categories. Nothing else about the others is looked at."""
    wanted = set(categories)
    return [row for row in dataset.get("annotations", ()) if row["image_id"] in images and row["category_id"] in wanted]


@collector_paused()
def read_targets(coco: Any, settings: Settings, categories: Sequence[int], image_ids: Any = None) -> Instances:
    """Return the objects of some categories in all images, or in those of ``image_ids`` that exist."""
    dataset, geometry = dataset_of("cocoGt", coco), settings.plans[0].geometry
    images = {image["id"]: image for image in dataset.get("images", ())}
    if image_ids is not None:
        images = {image_id: images[image_id] for image_id in image_ids if image_id in images}
    rows = _selected(dataset, images, categories)
    ignored = np.array([row.get("area") for row in rows], dtype=np.float64) < 0  # They lie in no area range.
    for row in np.flatnonzero(ignored):
        rows[row] = rows[row] | {"area": 0}
    document = {"images": list(images.values()), "annotations": rows}
    records = read_annotations(Path("cocoGt's evaluated part"), geometry.shape_kind, document)
    records.columns["ignore"] = ignored  # pycocotools overwrites the annotations' own flags too.
    records.columns["boxes"][:, 2:].clip(min=0, out=records.columns["boxes"][:, 2:])
    assert records.sizes is not None
    targets = Side(records, records.image, records.sizes, geometry).instances(records.labels)
    if settings.input_spec.class_lists and len(targets) and not records.class_lists:
        raise ValueError("lvis_style: expected images with 'neg_category_ids', found none. Pass lvis_style=False.")
    lists = {key: class_list_instances(each) for key, each in records.class_lists.items()}
    targets = replace(targets, image_ids=[records.images], class_lists=lists)
    return read_side("targets", targets, settings.input_spec)


def read_detections(coco: Any, settings: Settings, categories: Sequence[int], targets: Instances) -> Instances:
    """Return the results of some categories, for the images of the ``targets``."""
    geometry = settings.plans[0].geometry
    places = {image_id: place for place, image_id in enumerate(targets.host_ids().tolist())}
    rows = _selected(dataset_of("cocoDt", coco), places, categories)
    records = read_results(Path("cocoDt's evaluated part"), geometry.shape_kind, {"annotations": rows})
    if rows and "scores" not in records.columns:
        raise ValueError("cocoDt: expected results with a 'score', found none. Pass the ground truth first.")
    image = np.array([places[image_id] for image_id in records.images], dtype=np.int64)[records.image]
    return Side(records, image, targets.sizes().numpy(), geometry).instances(records.labels)
