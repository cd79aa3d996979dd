"""Seeded panoptic images, and the rules of panopticapi read one segment at a time."""

from collections import defaultdict

import numpy as np
import torch

THINGS, STUFFS = [7, 0, 3], [40, 2]
ORDER = sorted(THINGS) + sorted(STUFFS)


def scenes(seed, images=6, size=None, crowds=True):
    """Blocky maps, so that IoUs of exactly one half occur. With ``crowds``, several may share a category."""
    rng, sides = np.random.default_rng(seed), ([], [])
    for _ in range(images):
        height, width = size or rng.integers(2, 9, 2)
        true = rng.integers(0, 8, (height, width)).repeat(2, 1)
        predicted = np.where(rng.random(true.shape) < 0.25, rng.integers(0, 10, true.shape), true)
        categories = rng.choice(THINGS + STUFFS, 10)
        for side, index in zip(sides, (predicted, true)):
            ids = np.r_[0, rng.choice(1 << 40, 9, replace=False) + 1]
            categories = np.where(rng.random(10) < 0.1, THINGS[0], categories)
            listed = [
                {"id": int(ids[n]), "category_id": int(categories[n])}
                | ({"iscrowd": int(rng.random() < 0.3)} if crowds and index is true else {})
                for n in rng.permutation(np.unique(index[index > 0]))
            ]
            side.append({"segmentation": torch.from_numpy(ids[index]), "segments_info": listed})
    return sides


def as_pairs(side, void=99):
    pairs = torch.full((len(side), *side[0]["segmentation"].shape, 2), void)
    for own, image in zip(pairs, side):
        for number, segment in enumerate(image["segments_info"]):
            own[image["segmentation"] == segment["id"]] = torch.tensor([segment["category_id"], number - 2])
    return pairs


def with_merged_stuff(side, stuffs=STUFFS):
    merged = []
    for image in side:
        ids, listed = image["segmentation"].clone(), {}
        for segment in image["segments_info"]:
            first = listed.setdefault(segment["category_id"] if segment["category_id"] in stuffs else object(), segment)
            ids[image["segmentation"] == segment["id"]] = first["id"]
        merged.append({"segmentation": ids, "segments_info": list(listed.values())})
    return merged


def by_the_rules(preds, targets, categories=ORDER):
    """Return [categories, 3] PQ, SQ and RQ, with NaN for an absent category."""
    ious, errors = defaultdict(list), defaultdict(int)
    for pred, target in zip(preds, targets):
        predicted, true = pred["segmentation"].numpy(), target["segmentation"].numpy()
        void, found = ~np.isin(true, [each["id"] for each in target["segments_info"]]), []
        for own in pred["segments_info"]:
            mask, excuse, hit = predicted == own["id"], void, False
            for other in (each for each in target["segments_info"] if each["category_id"] == own["category_id"]):
                region = true == other["id"]
                if other.get("iscrowd"):
                    excuse = void | region
                elif (iou := (mask & region).sum() / ((mask | region) & ~void).sum()) > 0.5:
                    ious[own["category_id"]].append(iou)
                    found.append(other)
                    hit = True
            errors[own["category_id"]] += not hit and excuse[mask].mean() <= 0.5
        for other in target["segments_info"]:
            errors[other["category_id"]] += not other.get("iscrowd") and other not in found
    rows = []
    for category in categories:
        total, hits = sum(ious[category]), len(ious[category])
        weight = hits + errors[category] / 2
        rows.append([total / weight, total / max(hits, 1), hits / weight] if weight else [np.nan] * 3)
    return np.array(rows)


def expected_pq(preds, targets):
    return np.nanmean(by_the_rules(preds, targets)[:, 0])
