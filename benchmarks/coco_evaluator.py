"""CocoEvaluator against its peers' classes of that kind, from tensors to `stats`, on 5,000 images of 100 boxes."""

from functools import partial

from torchdetmetrics.coco import CocoEvaluator

from .measuring import BATCH, agree, quietly, race
from .workloads import SHAPES, box_set, on


def _annotations(targets):
    rows = []
    for image, target in enumerate(targets):
        for (x0, y0, x1, y1), label, crowd in zip(*(target[key].tolist() for key in ("boxes", "labels", "iscrowd"))):
            shape = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0)}
            rows.append({"id": len(rows) + 1, "image_id": image, "category_id": label, "iscrowd": crowd} | shape)
    shape = SHAPES["coco"]
    return {
        "images": [{"id": image, "height": shape.height, "width": shape.width} for image in range(len(targets))],
        "categories": [{"id": label, "name": str(label)} for label in range(shape.classes)],
        "annotations": rows,
    }


def _makers(targets):
    """By name, a function that constructs the evaluator from a COCO object that is loaded already."""
    import faster_coco_eval.utils.pytorch
    import hotcoco.integrations
    import pycocotools.coco

    reference = pycocotools.coco.COCO()
    reference.dataset = _annotations(targets)
    quietly(reference.createIndex)
    kinds = {
        "torchdetmetrics": (CocoEvaluator, reference),
        "hotcoco": (hotcoco.integrations.CocoEvaluator, hotcoco.COCO(_annotations(targets))),
        "faster-coco-eval": (
            faster_coco_eval.utils.pytorch.FasterCocoEvaluator,
            faster_coco_eval.COCO(_annotations(targets)),
        ),
    }
    return {name: partial(kind, coco, ["bbox"]) for name, (kind, coco) in kinds.items()}


def _epoch(evaluator, batches):
    for batch in batches:
        evaluator.update(batch)
    evaluator.synchronize_between_processes()
    evaluator.accumulate()
    evaluator.summarize()
    return list(evaluator.coco_eval["bbox"].stats)


def _first_epoch(make, batches):
    return _epoch(make(), batches)


def _later_epoch(make, batches):
    """A function that runs a later epoch: after cleanup(), or on a new evaluator where the class has none."""
    evaluator = make()
    if not hasattr(evaluator, "cleanup"):
        return partial(_first_epoch, make, batches)
    quietly(partial(_epoch, evaluator, batches[:1]))
    return lambda: evaluator.cleanup() or _epoch(evaluator, batches)


def run(args):
    preds, targets = on(args.device, box_set(SHAPES["coco"], args.seed))
    batches = [dict(enumerate(preds[first : first + BATCH], first)) for first in range(0, len(preds), BATCH)]
    makers, rows = _makers(targets), {}
    epochs = {
        "with construction": {name: partial(_first_epoch, make, batches) for name, make in makers.items()},
        "later epoch": {name: _later_epoch(make, batches) for name, make in makers.items()},
    }
    for epoch, calls in epochs.items():
        times, stats = race(calls, args.runs)
        for name, time in times.items():
            agree(name, stats["torchdetmetrics"], stats[name])
            row = rows.setdefault(name, {"evaluator": name})
            row |= {f"{epoch}, ms": time, f"{epoch}, times ours": time / times["torchdetmetrics"]}
    return rows.values()
