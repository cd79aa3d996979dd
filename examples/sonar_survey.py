"""Compare three ways to find 30 tiny objects, and see which differences may be noise. All data here is generated."""

import argparse

import torch

from torchdetmetrics import compare, draw_grid, evaluate

SIDE, TILES, OBJECTS = 256, 20, 30
OPTIONS = {"box_format": "rel_cxcywh", "class_agnostic": True}


def generated_tile(objects):
    """Speckle with bright spots, of which the first few are objects and the others rocks; and two models' output."""
    count = objects + 5
    real = torch.arange(count) < objects
    boxes = torch.cat([0.06 + 0.88 * torch.rand(count, 2), (4 + 4 * torch.rand(count, 2)) / SIDE], 1)
    x, y = (((torch.arange(SIDE) + 0.5) / SIDE - boxes[:, :2, None]) / boxes[:, 2:, None]).unbind(1)
    spots = (-3 * (x[:, None, :] ** 2 + y[:, :, None] ** 2)).exp() * torch.where(real, 0.8, 0.4)[:, None, None]
    image = (0.1 * torch.randn(2, SIDE, SIDE).norm(dim=0) + spots.sum(0)).clamp(max=1)

    found = boxes + torch.randn(count, 4) * torch.tensor([1, 1, 0.5, 0.5]) / SIDE
    scores = (torch.where(real, -0.3, -3.3) + 1.4 * torch.randn(count)).sigmoid()
    accepted = torch.rand(count) < torch.where(real, 0.93, 0.15)
    detector, both = {"boxes": found, "scores": scores}, {"boxes": found[accepted], "scores": scores[accepted]}
    return image, {"boxes": boxes[real]}, detector, both


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default="sonar_survey.png", help="the file for the image grid")
    args = parser.parse_args()

    torch.manual_seed(0)
    counts = torch.randint(TILES, (OBJECTS,)).bincount(minlength=TILES).tolist()
    images, targets, detector, both = zip(*map(generated_tile, counts))
    alone, filtered = (evaluate(preds, targets, iou_thresholds=[0.1], **OPTIONS) for preds in (detector, both))
    points = {
        "detector at 0.25": alone.at(0.25),
        "detector at 0.05": alone.at(0.05),
        "with classifier": filtered.at(0.05),
    }
    print(f"Generated data: no real survey or model.\n\n{compare(points)}")

    worst = alone.worst_images(6, score=0.25)["image_id"]
    shown = ([side[tile] for tile in worst] for side in (images, detector, targets))
    titles = [f"generated tile {tile}" for tile in worst]
    draw_grid(*shown, score_threshold=0.25, iou_threshold=0.1, titles=titles, **OPTIONS).savefig(args.output)
    print(f"\nThe worst tiles are drawn in {args.output}.")


if __name__ == "__main__":
    main()
