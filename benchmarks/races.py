"""The raced workloads, each from the form in which users hold the data to the same numbers."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch.nn.functional import avg_pool2d, interpolate

from . import peers
from .measuring import agree, filled
from .workloads import SHAPES, box_set, cell_maps, mask_set, on, pile_set, voc2007_set

CAPS, COCO = (1, 10, 100), SHAPES["coco"]


@dataclass(frozen=True)
class Race:
    ours: Callable  # gives a list of numbers
    rivals: dict[str, Callable]
    check: Callable = agree  # of a rival's name, our result and its result
    fill: Callable | None = None  # the update() calls alone
    images: int = 0
    files: object = field(default=None, repr=False)  # kept until the race is over


def _tensors(sides, rivals, caps=CAPS, tolerance=1e-12, **options):
    fill = partial(filled, *sides, max_detections=caps, **options)

    def ours():
        result = fill().compute()
        return torch.stack([result[key.replace("mar_100", f"mar_{caps[-1]}")] for key in peers.KEYS]).tolist()

    def check(who, ours, theirs):
        first = int(caps[-1] != 100)  # Some peers read map at a cap of 100 only, and torchmetrics' grids are float32.
        agree(who, ours[first:], theirs[first:], 1e-3 if who == "torchmetrics" else tolerance)

    return Race(ours, rivals, check, fill, len(sides[0]))


def _boxes(sides, args, caps=CAPS, more=(peers.vernier,)):
    sides, rivals = on(args.device, sides), peers.installed(peers.hotcoco, peers.ultrafast, *more)
    return _tensors(sides, {rival.__name__: partial(rival, *sides, caps) for rival in rivals}, caps)


def _generated(shape, args, **options):
    return _boxes(box_set(replace(shape, images=4) if args.tiny else shape, args.seed), args, **options)


def _voc2007(args):
    if not args.voc2007:
        raise FileNotFoundError("pass the folder of real detections as --voc2007")
    return _boxes(voc2007_set(args.voc2007), args)


def _mask_set(images, args):
    shape = replace(COCO, images=2, height=48, width=64, side=16) if args.tiny else replace(COCO, images=images)
    return mask_set(shape, args.seed)


def _masks(preds, targets, as_bool, dense_targets=None, tolerance=1e-12, more=()):
    """Peers make bool masks where the model's output lies, and then download them. Both are on their clock."""

    def rival(peer):
        return peer([pred | {"masks": as_bool(pred)} for pred in preds], dense_targets or targets, CAPS)

    rivals = peers.installed(peers.hotcoco_masks_transposed, *more) or peers.installed(peers.pycocotools_masks)
    rivals = {peer.__name__: partial(rival, peer) for peer in rivals}
    return _tensors((preds, targets), rivals, tolerance=tolerance, iou_type="segm")


def _bool_masks(args):
    return _masks(*on(args.device, _mask_set(64, args)), lambda pred: pred["masks"], more=[peers.hotcoco_masks])


def _mixed_masks(args):
    """Bool masks at sizes that are common in COCO, so that a batch has several."""
    sizes = [(480, 640), (427, 640), (640, 480), (426, 640), (375, 500), (428, 640), (640, 427), (333, 500)]
    shapes = [replace(COCO, images=1, height=height, width=width) for height, width in sizes * 8]
    if args.tiny:
        shapes = [replace(shape, height=shape.height // 10, width=shape.width // 10, side=16) for shape in shapes[:3]]
    images = [mask_set(shape, args.seed * len(shapes) + number) for number, shape in enumerate(shapes)]
    preds, targets = ([image for (image,) in side] for side in zip(*images))
    return _masks(*on(args.device, (preds, targets)), lambda pred: pred["masks"])


def _float_masks(args):
    """Mask R-CNN's output: [N, 1, H, W] probabilities."""
    preds, targets = on(args.device, _mask_set(16, args))
    preds = [pred | {"masks": pred["masks"][:, None] * 0.9} for pred in preds]
    return _masks(preds, targets, lambda pred: pred["masks"][:, 0] > 0.5)


def _rle_targets(args):
    """Dense predictions against a COCO file's masks. Peers get the targets dense and on the host, their best case."""
    from pycocotools.mask import encode

    preds, targets = _mask_set(32, args)
    encoded = [t | {"masks": [encode(np.asfortranarray(m.byte().numpy())) for m in t["masks"]]} for t in targets]
    return _masks(*on(args.device, (preds, encoded)), lambda pred: pred["masks"], targets)


def _mask_logits(args):
    """Logits at a quarter of the size, as Mask2Former, RF-DETR and YOLO make them."""
    (preds, targets), generator = _mask_set(32, args), torch.Generator().manual_seed(args.seed)
    size = preds[0]["masks"].shape[1:]
    for pred in preds:
        soft = avg_pool2d(pred.pop("masks").float(), 4)
        pred["mask_logits"] = (soft - 0.5) * 8 + torch.randn(soft.shape, generator=generator) * 0.3

    def resized(pred):
        return interpolate(pred["mask_logits"][None], size, mode="bilinear")[0] > 0

    return _masks(*on(args.device, (preds, targets)), resized, tolerance=1e-4)  # A pixel at 0 may round either way.


def _instance_map(args):
    """The rival only joins the two maps' ids and counts them, which is the least that any evaluator must do."""
    cells = 20 if args.tiny else 1000
    sides = on(args.device, cell_maps(cells, 128 if args.tiny else 2048, args.seed))
    fill = partial(filled, *sides, iou_type="segm", class_agnostic=True, max_detections=(), score_threshold=0.0)

    def bincount():
        found, truth = (side[0]["instance_map"].cpu().numpy().ravel() for side in sides)
        return np.bincount(found * (cells + 1) + truth, minlength=(cells + 1) ** 2).reshape(cells + 1, -1)

    def check(who, ours, shared):
        union = shared.sum(0) + shared.sum(1, keepdims=True) - shared
        agree(who, ours, [((2 * shared >= union) & (shared > 0))[1:, 1:].any(0).sum()])

    return Race(lambda: [fill().compute()["true_positives"].item()], {"numpy.bincount": bincount}, check, fill, 1)


def files(iou_type, images, args, packages=("hotcoco", "ultrafast_pycocotools")):
    """From COCO JSON files on the disk."""
    from torchdetmetrics import evaluate
    from torchdetmetrics.files import read

    folder, sides = tempfile.TemporaryDirectory(), box_set(replace(COCO, images=4 if args.tiny else images), args.seed)
    paths = peers.save(folder.name, *sides, masks=iou_type == "segm")

    def ours():
        loaded = read(*paths, iou_type=iou_type)
        result = evaluate(loaded.preds.to(args.device), loaded.targets, iou_type=iou_type).summary()
        return [result[key].item() for key in peers.KEYS]

    rivals = {package: partial(peers.from_files, package, paths, iou_type) for package in filter(find_spec, packages)}
    return Race(ours, rivals, files=folder)


_WITH_PYTHON_PEERS = (peers.vernier, peers.torchmetrics, peers.pycocotools)
RACES = {
    "coco": partial(_generated, COCO),
    "masks": _bool_masks,
    "mixed_masks": _mixed_masks,
    "float_masks": _float_masks,
    "mask_logits": _mask_logits,
    "rle_targets": _rle_targets,
    "instance_map": _instance_map,
    "tiny": partial(_generated, SHAPES["tiny"], more=_WITH_PYTHON_PEERS),
    "coco500": partial(_generated, replace(COCO, images=500), more=_WITH_PYTHON_PEERS),
    "detr": partial(_generated, SHAPES["detr"]),
    "dense": partial(_generated, SHAPES["dense"], caps=(1, 10, 300)),
    "lvis": partial(_generated, SHAPES["lvis"], more=()),  # vernier needs gigabytes there
    "raw": partial(_generated, replace(COCO, images=100, detections=8400)),
    "piles": lambda args: _boxes(pile_set(1 if args.tiny else 64, args.seed), args, (1, 10, 300)),
    "voc2007": _voc2007,
    "box_files": partial(files, "bbox", 5000),
    "mask_files": partial(files, "segm", 1000),
}
