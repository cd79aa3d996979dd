"""Boundary AP from bool masks and from files, against the Rust peers and OpenCV's erosion with pycocotools."""

import tempfile
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from torchdetmetrics import evaluate
from torchdetmetrics.files import read

from . import peers
from .measuring import agree, filled, race
from .workloads import SHAPES, box_set, mask_set, on

IMAGES = {"tensors": (8, 64), "files": (50, 1000)}
_TOLERANCES = {"ultrafast": 1e-2}  # Its bands are not quite the reference's.


def _sides(preds, targets, encode):
    """Both COCO documents, with masks that ``encode`` reads mirrored in their diagonal, which saves it a copy."""
    found, labeled = (peers._encoded(side, encode, (2, 1, 0)) for side in (preds, targets))
    truth = peers.dataset(targets)
    for image in truth["images"]:
        image["height"], image["width"] = labeled[0]["size"]
    for annotation, mask in zip(truth["annotations"], labeled):
        annotation["segmentation"] = mask
    rows = zip(peers.results_array(preds).tolist(), found)
    return truth, [
        {"image_id": int(image), "category_id": int(label), "score": score, "segmentation": mask}
        for (image, *_, score, label), mask in rows
    ]


def _opencv(truth, results):
    """Erode each mask of an image and class that has both sides, and let pycocotools do the rest."""
    import cv2
    from pycocotools import mask as codec
    from pycocotools.cocoeval import COCOeval

    def band(record):
        mask = codec.decode(record["segmentation"]).T
        side = 2 * max(1, round(0.02 * np.hypot(*mask.shape))) + 1
        interior = cv2.erode(mask, np.ones((side, side), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=0)
        return codec.encode((mask - interior).T)

    class Evaluator(COCOeval):
        def computeIoU(self, image, label):
            ious, objects = super().computeIoU(image, label), self._gts[image, label]
            if not len(ious):
                return ious
            found = sorted(self._dts[image, label], key=lambda record: -record["score"])[: len(ious)]
            bands = codec.iou(list(map(band, found)), list(map(band, objects)), [0] * len(objects))
            return np.where([record["iscrowd"] for record in objects], ious, np.minimum(ious, bands))

    return peers.stats(Evaluator(truth, truth.loadRes(results), "segm"), (1, 10, 100))[0]


def opencv(preds, targets):
    from pycocotools.coco import COCO
    from pycocotools.mask import encode

    truth = COCO()
    truth.dataset, results = _sides(preds, targets, encode)
    truth.createIndex()
    return _opencv(truth, results)


def opencv_files(paths):
    from pycocotools.coco import COCO

    return _opencv(COCO(str(paths[0])), str(paths[1]))


def ultrafast(preds, targets):
    from ultrafast_pycocotools import COCO, COCOeval, mask

    dataset, results = _sides(preds, targets, mask.encode)
    truth = COCO(dataset)
    return peers.stats(COCOeval(truth, truth.loadRes(results), "boundary"), (1, 10, 100))[0]


def ultrafast_files(paths):
    return peers.from_files("ultrafast_pycocotools", paths, "boundary")[0]


def _vernier(truth, results):
    from vernier.instance import Boundary, Evaluator

    evaluator = Evaluator(iou=Boundary(), parity_mode="strict")
    return evaluator.evaluate(truth, results, num_threads=torch.get_num_threads()).stats[0]


def vernier(preds, targets, masks=lambda side: [mask.T for sample in side for mask in sample["masks"].cpu().numpy()]):
    from vernier.adapters import coco_inputs_from_columns

    def columns(side, extra):
        plain = {key: peers._column(side, key) for key in ("labels", extra)}
        return plain | {"counts": peers._counts(side), "rles": masks(side)}

    sizes = np.array([sample["masks"].shape[:0:-1] for sample in targets])
    return _vernier(*coco_inputs_from_columns(columns(preds, "scores"), columns(targets, "iscrowd") | {"sizes": sizes}))


def vernier_after_hotcoco(preds, targets):
    """hotcoco has no Boundary AP, but the fastest encoder."""
    from hotcoco.mask import encode

    return vernier(preds, targets, partial(peers._encoded, encode=encode, axes=(2, 1, 0)))


def vernier_files(paths):
    return _vernier(*(path.read_bytes() for path in paths))


def _from_tensors(shape, args, _):
    sides = on(args.device, mask_set(shape, args.seed))
    rivals = {
        "OpenCV with pycocotools": (["cv2", "pycocotools"], opencv),
        "ultrafast": (["ultrafast_pycocotools"], ultrafast),
        "vernier": (["vernier"], vernier),
        "vernier with hotcoco's encoder": (["vernier", "hotcoco"], vernier_after_hotcoco),
    }
    return lambda: filled(*sides, iou_type="boundary").compute()["map"], rivals, sides


def _from_files(shape, args, folder):
    paths = peers.save(folder, *box_set(shape, args.seed), masks=True)

    def ours():
        loaded = read(*paths, iou_type="boundary")
        return evaluate(loaded.preds.to(args.device), loaded.targets, iou_type="boundary").summary()["map"]

    rivals = {
        "OpenCV with pycocotools": (["cv2", "pycocotools"], opencv_files),
        "ultrafast": (["ultrafast_pycocotools"], ultrafast_files),
        "vernier": (["vernier"], vernier_files),
    }
    return ours, rivals, [paths]


def run(args):
    for source, prepare in (("tensors", _from_tensors), ("files", _from_files)):
        for images in (2,) if args.tiny else IMAGES[source]:
            with tempfile.TemporaryDirectory() as folder:
                ours, rivals, inputs = prepare(replace(SHAPES["coco"], images=images), args, folder)
                calls = {who: partial(f, *inputs) for who, (needs, f) in rivals.items() if all(map(find_spec, needs))}
                times, results = race({"ours": ours} | calls, args.runs)
            row = {"from": source, "images": images, "our ms": times["ours"]}
            for who in calls:
                agree(who, [results["ours"]], [results[who]], _TOLERANCES.get(who, 1e-12))
                yield row | {"against": who, "its ms": times[who], "times ours": times[who] / times["ours"]}
            if not calls:
                yield row
