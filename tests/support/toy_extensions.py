"""A geometry, a statistic and a protocol that use nothing but ``torchdetmetrics.extend``."""

import torch

from torchdetmetrics.extend import Edges, Field, Geometry, Overlaps, Protocol, Rule, Statistic, Status, candidate_pairs


class Spans(Geometry):
    """The IoU of spans of time."""

    name = "spans"

    def fields(self, side, keys):
        return [Field("spans", shapes=((2,),))]

    def overlaps(self, batch, pairing, measurement):
        detected, true = (side.columns["spans"].double() for side in (batch.preds, batch.targets))

        def edges():
            for detection, object in candidate_pairs(pairing):
                a, b = detected[detection], true[object]
                shared = (a[:, 1].minimum(b[:, 1]) - a[:, 0].maximum(b[:, 0])).clamp(min=0)
                iou = shared / (a[:, 1].maximum(b[:, 1]) - a[:, 0].minimum(b[:, 0]))
                yield Edges.reaching(measurement.min_similarity, detection=detection, object=object, similarity=iou)

        return Overlaps(edges=edges())


class Confidence(Statistic):
    """The mean score of the true positives, and each class's false positives per image."""

    name = "confidence"

    def keys(self, plan):
        return ["confidence"]

    def compute(self, query):
        matches = query.true_positives
        return {"confidence": query.total(matches.score, matches.image) / query.counts.pooled().true_positives}

    def class_keys(self, plan):
        return ["clutter"]

    def compute_per_class(self, query):
        return {"clutter": query.counts.false_positives.double() / query.images}


class OnlyListedClasses(Rule):
    """Ignores occluded objects, and detections in images whose list of classes is empty."""

    target_keys, class_lists = ("occluded",), ("listed",)

    def object_status(self, chunk):
        occluded = chunk.targets.columns.get("occluded")
        return Status(ignored=None if occluded is None else occluded > 0.5)

    def detection_status(self, chunk, objects):
        lists = chunk.targets.class_lists["listed"]
        unlisted = torch.ones(len(lists), dtype=torch.bool, device=chunk.detection_image.device)
        return Status(ignored=unlisted.index_fill_(0, lists.image_of_rows(), False)[chunk.detection_image])


VISIBLE = Protocol(name="visible", rules=[OnlyListedClasses()], statistics=[Confidence()])
