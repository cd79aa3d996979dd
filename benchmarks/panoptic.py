"""Panoptic quality from the same tensors or files, against the Rust peers and the Python references."""

import json
from collections import Counter
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

from torchdetmetrics.panoptic import PanopticQuality, evaluate_files

from .measuring import agree, filled, race
from .workloads import on

# Images, their height and width, and the things in each.
SIZES = {"tiny": (8, 128, 128, 8), "small": (16, 240, 320, 12), "large": (128, 480, 640, 24)}
THINGS, STUFFS = range(1, 81), range(81, 134)
CATEGORIES = [{"id": n, "name": str(n), "isthing": n in THINGS} for n in (*THINGS, *STUFFS)]
_TORCHMETRICS_IMAGES = 8  # It takes seconds for each large image, so both sides get only these.


def scenes(images, height, width, things, seed):
    """Predictions and targets: ellipses on bands of stuff, with some void. Ids have 24 bits, as COCO's do."""
    rng, size, sides = np.random.default_rng(seed), np.array([height, width]), ([], [])
    y, x = np.ogrid[:height, :width]
    for _ in range(images):
        centers, radii = rng.random((things, 2)) * size, rng.uniform(0.02, 0.16, (things, 2)) * size
        categories = np.r_[0, rng.choice(STUFFS, 5, replace=False), rng.choice(THINGS[:20], things)]
        for side, noise in zip(sides, (0.15, 0)):
            index = ((y + height / 20 * np.sin(x / width * 9 + noise)) * 5 // height).clip(0, 4).astype(int) + 1
            index[: height // 30] *= bool(noise)
            for n, (center, radius) in enumerate(zip(centers + rng.normal(0, noise, radii.shape) * radii, radii)):
                window = tuple(slice(max(int(c - r), 0), max(int(c + r) + 1, 0)) for c, r in zip(center, radius))
                reach = ((y[window[0]] - center[0]) / radius[0]) ** 2 + ((x[:, window[1]] - center[1]) / radius[1]) ** 2
                index[window][reach < 1] = n + 6
            ids = np.r_[0, rng.choice((1 << 24) - 1, things + 5, replace=False) + 1].astype(np.int32)
            listed = [
                {"id": int(ids[n]), "category_id": int(categories[n]), "iscrowd": 0, "area": area}
                for n, area in enumerate(np.bincount(index.ravel()).tolist())
                if n and area
            ]
            side.append({"segmentation": torch.from_numpy(ids[index]), "segments_info": listed})
    return sides


def _as_pairs(side):
    pairs = torch.zeros(len(side), *side[0]["segmentation"].shape, 2, dtype=torch.int64)
    for own, image in zip(pairs, side):
        for n, segment in enumerate(image["segments_info"]):
            own[image["segmentation"] == segment["id"]] = torch.tensor([segment["category_id"], n])
    return pairs


def _written(side, path):
    path.mkdir()
    for n, image in enumerate(side):
        colors = image["segmentation"].numpy()[..., None] >> np.array([0, 8, 16], np.int32)
        Image.fromarray(colors.astype(np.uint8)).save(path / f"{n}.png")
    listed = [{"image_id": n, "file_name": f"{n}.png", "segments_info": x["segments_info"]} for n, x in enumerate(side)]
    path.with_suffix(".json").write_text(json.dumps(_document(side) | {"annotations": listed}))
    return path.with_suffix(".json")


def _document(side):
    sizes = [dict(zip(("height", "width"), image["segmentation"].shape), id=n) for n, image in enumerate(side)]
    return {"images": sizes, "categories": CATEGORIES}


def _ours(preds, targets, kind=PanopticQuality):
    return filled(preds, targets, kind=kind, things=THINGS, stuffs=STUFFS).compute().item()


def _vernier(preds, targets):
    from vernier.panoptic import Dataset, Evaluator, Predictions

    def arrays(side):
        maps = {n: image["segmentation"].cpu().numpy().view(np.uint32) for n, image in enumerate(side)}
        return maps, json.dumps({n: image["segments_info"] for n, image in enumerate(side)}).encode()

    sides = (
        Dataset.from_arrays(*arrays(targets), json.dumps(CATEGORIES).encode()),
        Predictions.from_arrays(*arrays(preds)),
    )
    return Evaluator().evaluate(*sides, num_threads=torch.get_num_threads()).pq


def _hotcoco(preds, targets):
    from hotcoco import COCO, mask, panoptic

    def data_set(side):
        listed = []
        for n, image in enumerate(side):
            ids = np.asfortranarray(image["segmentation"].cpu().numpy())
            for segment in image["segments_info"]:
                runs = mask.encode((ids == segment["id"]).view(np.uint8))
                listed.append(segment | {"id": len(listed) + 1, "image_id": n, "segmentation": runs})
        return COCO(_document(side) | {"annotations": listed})

    evaluator = panoptic.PanopticEval(data_set(targets), data_set(preds))
    evaluator.evaluate()
    return evaluator.results()["All"]["pq"]


def _hotcoco_from_files(truth, predictions):
    from hotcoco.panoptic import pq_compute

    return pq_compute(truth, predictions)["All"]["pq"]


def _numpy_loop(preds, targets):
    """As panopticapi does, this sorts the predicted ids and the pairs of ids of each image. There are no crowds."""
    sums, weights = Counter(), Counter()
    for pred, target in zip(preds, targets):
        predicted, true = (image["segmentation"].cpu().numpy() for image in (pred, target))
        areas = dict(zip(*(each.tolist() for each in np.unique(predicted, return_counts=True))))
        keys, counts = np.unique((true.astype(np.int64) << 24) + predicted, return_counts=True)
        shared = Counter({divmod(key, 1 << 24): count for key, count in zip(keys.tolist(), counts.tolist())})
        for own in pred["segments_info"]:
            counted = areas[own["id"]] - shared[0, own["id"]]
            rivals = [each for each in target["segments_info"] if each["category_id"] == own["category_id"]]
            overlaps = [(shared[each["id"], own["id"]], each["area"]) for each in rivals]
            iou = sum(both / (area + counted - both) for both, area in overlaps if 3 * both > area + counted)
            sums[own["category_id"]] += iou
            weights[own["category_id"]] += (iou > 0 or 2 * counted >= areas[own["id"]]) / 2
        for each in target["segments_info"]:
            weights[each["category_id"]] += 0.5
    return np.mean([sums[category] / weight for category, weight in weights.items() if weight])


def _entries(sides, folder, device):
    """For each input: its name, its number of images, our call, and {rival: (the package that it needs, its call)}."""
    maps, images = on(device, sides), len(sides[0])
    rivals = {"vernier": ("vernier", _vernier), "hotcoco": ("hotcoco", _hotcoco), "NumPy loop": ("numpy", _numpy_loop)}
    yield (
        "id maps",
        images,
        partial(_ours, *maps),
        {who: (p, partial(call, *maps)) for who, (p, call) in rivals.items()},
    )

    from torchmetrics.detection import PanopticQuality as Reference

    pairs = [_as_pairs(side[:_TORCHMETRICS_IMAGES]).to(device) for side in sides]
    reference = partial(_ours, *pairs, lambda **options: Reference(**options).to(device))
    yield "pairs", len(pairs[0]), partial(_ours, *pairs), {"torchmetrics": ("torchmetrics", reference)}

    files = _written(sides[1], folder / "truth"), _written(sides[0], folder / "predictions")
    rivals = {"hotcoco": ("hotcoco", partial(_hotcoco_from_files, *files))}
    yield "files", images, lambda: evaluate_files(*files, device=device)["pq"], rivals


def run(args):
    for size, shape in list(SIZES.items())[: 1 if args.tiny else None]:
        with TemporaryDirectory() as folder:
            for name, images, ours, rivals in _entries(scenes(*shape, args.seed), Path(folder), args.device):
                calls = {who: call for who, (package, call) in rivals.items() if find_spec(package)}
                times, results = race({"ours": ours} | calls, args.runs, patience=1500)
                row = {"input": name, "size": size, "images": images, "our ms": times["ours"]}
                for who in calls:
                    agree(who, [results["ours"]], [results[who]], 1e-7 if who == "torchmetrics" else 1e-12)
                    yield row | {"against": who, "its ms": times[who], "times ours": times[who] / times["ours"]}
