"""Every update() and compute(), checks and F1 included, against the peers on the same tensors."""

from functools import partial

from . import peers
from .measuring import agree, filled, peak, race, timed
from .workloads import SHAPES, box_set, mask_set, on, pile_set, voc2007_set

WORKLOADS = ("tiny", "coco", "detr", "dense", "lvis", "piles", "voc2007", "masks")


def _workload(name, args):
    if name in SHAPES:
        return box_set(SHAPES[name], args.seed)
    return (
        voc2007_set(args.voc2007) if name == "voc2007" else (mask_set if name == "masks" else pile_set)(64, args.seed)
    )


def run(args):
    for name in args.workloads or WORKLOADS:
        if name != "voc2007" or args.voc2007:
            yield from _race(name, on(args.device, _workload(name, args)), args)


def _race(name, sides, args):
    caps = (1, 10, 300) if name in ("dense", "piles") else (1, 10, 100)
    rivals = [peers.hotcoco, peers.ultrafast, *[peers.vernier] * (name != "lvis")]  # it needs gigabytes there
    rivals += [peers.torchmetrics, peers.pycocotools] * (name in ("tiny", "coco", "voc2007"))
    rivals = peers.installed(*([peers.hotcoco_masks, peers.hotcoco_masks_transposed] if name == "masks" else rivals))
    fill = partial(filled, *sides, iou_type="segm" if name == "masks" else "bbox", max_detections=caps)
    functions = {"torchdetmetrics": lambda: fill().compute()} | {r.__name__: partial(r, *sides, caps) for r in rivals}
    times, results = race(functions, args.runs)
    ours = [results["torchdetmetrics"][key.replace("mar_100", f"mar_{caps[-1]}")] for key in peers.KEYS]
    for who, function in functions.items():
        if who != "torchdetmetrics":
            first = 1 if caps[-1] != 100 else 0  # some peers read map at a cap of 100 only
            agree(
                who, ours[first:], results[who][first:], 1e-3 if who == "torchmetrics" else 1e-12
            )  # its float32 grids
        row = {
            "workload": name,
            "evaluator": who,
            "ms": times[who],
            "times ours": times[who] / times["torchdetmetrics"],
        }
        yield row | {"peak MB": peak(function)}
        if who == "torchdetmetrics":
            yield {"workload": name, "evaluator": "of which compute()", "ms": timed(fill().compute, args.runs)}
