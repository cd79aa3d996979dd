"""The few numbers per image that ranks exchange, in place of shapes, to tell whether two of them saw the same image."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ..geometry.base import Geometry, Overlaps
from ..inputs.frames import features_beyond_padding
from ..inputs.prepare import PreparedBatch
from ..ops.indexing import as_columns, positions, tally
from ..structures.instances import Instances
from .matches import Images

_LEAST_WEIGHT = 0.2  # added to each score, so that noise in small scores does not move a sketch


def with_fingerprints(images: Images, prepared: PreparedBatch, geometry: Geometry, overlaps: Overlaps) -> Images:
    """Return the images' rows with a hash of each one's targets and a sketch of its predictions."""
    preds, targets = prepared.batch.preds, prepared.batch.targets
    features = features_beyond_padding(targets)
    if features is None:
        features = _own_or_default(overlaps.object_features, geometry, "targets", targets)
    detection_features = _own_or_default(overlaps.detection_features, geometry, "preds", preds)
    return replace(
        images,
        fingerprint=target_fingerprints(features, targets.columns["labels"], prepared.object_image, len(images)),
        sketch=prediction_sketches(detection_features, preds.columns["scores"], images.detections),
    )


def _own_or_default(features: Tensor | None, geometry: Geometry, name: str, side: Instances) -> Tensor:
    if features is not None:
        return features
    return as_columns(side.columns.get(geometry.fields(name, set(side.columns))[0].key, side.columns["labels"]))


def target_fingerprints(features: Tensor, labels: Tensor, object_image: Tensor, images: int) -> Tensor:
    """Return an int64 hash of each image's objects, whatever their order, from their ``features [C, G]``."""
    words = torch.cat([(features.double() + 0.0).view(torch.int64), labels[None]])
    words = words + positions(len(words), words).unsqueeze(1)
    return tally(object_image, images, _scrambled(_scrambled(words).sum(0)))


def _scrambled(words: Tensor) -> Tensor:
    words = (words ^ (words >> 31)) * 0x2545F4914F6CDD1D
    return (words ^ (words >> 29)) * 0x1B03738712FAD5C9


def prediction_sketches(features: Tensor, scores: Tensor, counts: Tensor) -> Tensor:
    """Return ``[images, 3]`` float32: the total weight of an image's detections, and their weighted mean position.

    Unlike a hash, a sketch changes little when the predictions do. The even rows of ``features [C, D]`` stand for x and
    the odd ones for y.
    """
    if not len(scores):
        return scores.new_zeros(len(counts), 3, dtype=torch.float32)
    weights = scores.double().nan_to_num(0, 0, 0).abs_().add_(_LEAST_WEIGHT)
    x, y = (features[axis::2].sum(0, dtype=torch.float64).nan_to_num_(0, 0, 0) for axis in (0, 1))
    sums = [torch.segment_reduce(v, "sum", lengths=counts, unsafe=True) for v in (weights, weights * x, weights * y)]
    return torch.stack([sums[0], sums[1] / sums[0], sums[2] / sums[0]], 1).float().nan_to_num_(0)
