"""What the stored files hold, and the numbers that are recorded beside them.

``python -m tests.stored.examples FOLDER`` writes them with the code at hand. Do that once for each released format,
and never write over the folder of an earlier one.
"""

import json
import pickle
import sys
import warnings
from pathlib import Path

import lightning.pytorch
import numpy as np
import torch
from pycocotools import mask as codec

from tests.support.lightning_replay import loader, module, trainer
from tests.support.samples import (
    HIT,
    A,
    C,
    as_xyxy,
    found,
    random_boxes,
    random_poses,
    random_rotated,
    random_set,
    truth,
    with_ids,
)
from torchdetmetrics import DetectionMetrics, Evaluation, MeanAveragePrecision, box_iou
from torchdetmetrics.geometry import Boxes, Centers, Keypoints, Masks, RotatedBoxes, Similarity
from torchdetmetrics.lightning import DetectionMetricsCallback
from torchdetmetrics.protocols import COCO, LVIS, ULTRALYTICS


def inputs():
    """By name: the metric's class, its options, and predictions and targets of four images."""
    xywh, (preds, targets) = {"box_format": "xywh"}, random_boxes(3, images=4, most=5)
    masks = random_set(4, "segm", images=4, most=5)[:2]
    encoded = [
        [s | {"masks": [codec.encode(np.asfortranarray(m.byte().numpy())) for m in s["masks"]]} for s in side]
        for side in masks
    ]
    soft = [pred | {"masks": pred["masks"] * 0.6 + 0.2} for pred in masks[0]]
    flagged = [target | {"difficult": target["iscrowd"], "ignore": target["iscrowd"]} for target in targets]
    listed = [target | {"neg_category_ids": [1], "not_exhaustive_category_ids": [2]} for target in flagged]
    relative = [target | {"boxes": target["boxes"] / 256, "image_size": (256, 256)} for target in targets]
    unsized = [[sample | {"boxes": sample["boxes"] / 256} for sample in side] for side in (preds, targets)]
    processed = [
        {
            "class_labels": target["labels"],
            "boxes": torch.cat([target["boxes"][:, :2] + target["boxes"][:, 2:] / 2, target["boxes"][:, 2:]], 1) / 256,
            "area": target["boxes"][:, 2:].prod(1) * 4,
            "size": torch.tensor([512, 512]),
            "orig_size": torch.tensor([256, 256]),
        }
        for target in targets
    ]
    points = [[{**s, "boxes": None, "points": s["boxes"][:, :3]} for s in side] for side in (preds, targets)]
    broken = [pred | {"scores": (pred["scores"] - 0.2).sqrt()} for pred in preds]
    poses, few_poses = random_poses(1, images=4), random_poses(2, count=3, images=4)
    named = {"class_names": ["boat", "buoy", "gull"], "per_class": True, "score_threshold": 0.4}
    lanes = {"iou_thresholds": np.linspace(0.1, 0.9, 17), "max_detections": [2, 5], "area_ranges": {"tiny": (0, 900)}}
    frequencies = LVIS.replace(class_frequencies={0: "r", 1: "c", 2: "f"})
    derived = COCO.replace(name="mine", matching="best_only", ap="area", iou_thresholds=[0.3, 0.6])
    own = {
        "boxes": (xywh | named | {"iou_type": Boxes()}, preds, with_ids(targets, "dcba")),
        "many thresholds": (xywh | lanes, preds, with_ids(targets, torch.tensor([7, 5, 9, 1]))),
        "agnostic after NMS": (
            xywh | {"class_agnostic": True, "nms_threshold": 0.5, "dataset_size": 4},
            preds,
            targets,
        ),
        "relative": (xywh | {"target_box_format": "rel_xywh"}, preds, relative),
        "relative without sizes": ({"box_format": "rel_xywh"}, *unsized),
        "Hugging Face labels": (xywh, preds, processed),
        "broken scores": (xywh, broken, targets),
        "voc07": (xywh | {"protocol": "voc07"}, preds, flagged),
        "voc12": (xywh | {"protocol": "voc12"}, preds, flagged),
        "lvis": (xywh | {"protocol": frequencies}, preds, listed),
        "ultralytics": (xywh | {"protocol": ULTRALYTICS}, preds, targets),
        "derived protocol": (xywh | {"protocol": derived}, preds, targets),
        "boxes and masks": (xywh | {"iou_type": ("bbox", "segm")}, masks[0], with_ids(masks[1], range(4))),
        "soft masks": ({"iou_type": Masks(0.3)}, soft, masks[1]),
        "a mask threshold twice": ({"iou_type": Masks(), "mask_threshold": 0.9}, soft, masks[1]),
        "encoded masks": ({"iou_type": "segm", "protocol": "ultralytics"}, *encoded),
        "keypoints": (xywh | {"iou_type": "keypoints"}, *poses),
        "own sigmas": (xywh | {"iou_type": Keypoints([0.02, 0.3, 0.1])}, *few_poses),
        "poses under listed caps": (
            xywh | {"iou_type": "keypoints", "protocol": COCO.replace(max_detections=[1, 10, 100])},
            *poses,
        ),
        "rotated": ({"iou_type": RotatedBoxes(), "box_format": "cxcywhr"}, *random_rotated(1, images=4, most=5)),
        "box centers": (xywh | {"iou_type": "center"}, preds, targets),
        "points": ({"iou_type": Centers([3, 9])}, *points),
        "similarity": ({"iou_type": Similarity(box_iou, name="own")}, as_xyxy(preds), as_xyxy(targets)),
        "empty": ({"iou_type": ("bbox", "segm")}, [], []),
    }
    extended = {"class_metrics": True, "extended_summary": True, "rec_thresholds": [0.0, 0.5, 1.0]}
    adapters = {
        "adapter": (xywh, preds, targets),
        "adapter, extended": (xywh | extended | {"iou_thresholds": [0.5, 0.75]}, preds, targets),
        "adapter, micro masks": (xywh | {"iou_type": ("bbox", "segm"), "average": "micro"}, *masks),
    }
    return {
        **{name: (DetectionMetrics, *case) for name, case in own.items()},
        **{
            f"{name}, diagnostics": (DetectionMetrics, options | {"diagnostics": True}, *sides)
            for name, (options, *sides) in own.items()
            if name in ("boxes", "many thresholds", "lvis", "boxes and masks", "keypoints", "rotated", "points")
        },
        **{name: (MeanAveragePrecision, *case) for name, case in adapters.items()},
    }


ONLY_IN_FORMAT_1 = ("a mask threshold twice",)  # Later releases refuse these options.


def objects():
    """Each metric after two updates, and the evaluation of each of its geometries."""
    result = {}
    for name, (kind, options, preds, targets) in inputs().items():
        if name in ONLY_IN_FORMAT_1:
            continue
        metric = result[name] = kind(**options)
        metric.update(preds[:3], targets[:3])
        metric.update(preds[3:], targets[3:])
        if kind is DetectionMetrics:
            kinds = options.get("iou_type")
            for iou_type in kinds if isinstance(kinds, tuple) else [None]:
                evaluation = metric.evaluate(iou_type)
                result[f"{name}: {evaluation.iou_type} evaluation"] = evaluation
    result["a subset"] = result["boxes, diagnostics: bbox evaluation"].subset(["a", "c"], ["boat"]).with_threshold(0.2)
    return result


def numbers_of(name, stored):
    """A flat dict of lists of numbers or of names."""
    if not isinstance(stored, Evaluation):
        result = stored.compute()
        result |= {f"ious {key}": torch.as_tensor(value) for key, value in result.pop("ious", {}).items()}
        return {key: value.flatten().tolist() for key, value in result.items()}
    result = {key: [value.item()] for key, value in stored.summary().items()}
    result |= {"image_ids": stored.image_ids, "class_names": stored.class_names}
    result |= {"per image": stored.per_image(0.3)["false_positives"], "curve": stored.pr_curve().precision.tolist()}
    result |= {"interval": list(stored.interval(resamples=10))}
    if "diagnostics" in name or name == "a subset":
        result |= {"confusion": stored.confusion_matrix().flatten().tolist()}
        result |= {"errors": list(stored.errors().counts.values()), "lost": list(stored.errors().ap_lost.values())}
    return result


def write_checkpoint(path):
    """After a validation whose best threshold is 0.7."""
    runner = trainer(lightning.pytorch, [DetectionMetricsCallback(), DetectionMetricsCallback(prefix="ema_")])
    runner.fit(module(lightning.pytorch), loader([HIT]), loader([(found((A, 0.7), (C, 0.2)), truth(A))]))
    runner.save_checkpoint(path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, everything = Path(sys.argv[1]), objects()
    folder.mkdir()
    (folder / "objects.pkl").write_bytes(pickle.dumps(everything, 4))
    torch.save({name: everything[name] for name in everything if name.startswith(("lvis,", "sim"))}, folder / "some.pt")
    lines = [f"{json.dumps(name)}: {json.dumps(numbers_of(name, each))}" for name, each in everything.items()]
    (folder / "numbers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    write_checkpoint(folder / "model.ckpt")
