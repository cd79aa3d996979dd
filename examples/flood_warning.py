"""Choose a threshold that misses almost no flood, and see its cost in false positives. All data here is generated."""

import argparse

import torch

from torchdetmetrics import DetectionMetrics

NAMES = ["flooded road", "flooded building", "stranded vehicle"]


def generated_frame():
    """The output of an imaginary model, and the truth. Most camera frames are dry, and they count too."""
    count = int(torch.randint(1, 5, ())) if torch.rand(()) < 0.35 else 0
    corner, size, labels = (
        torch.rand(count + 2, 2) * 500,
        25 + torch.rand(count + 2, 2) * 120,
        torch.randint(3, (count + 2,)),
    )
    boxes, real = torch.cat([corner, corner + size], 1), torch.arange(count + 2) < count
    scores = (torch.where(real, 1.8 - 0.7 * labels, -2.6) + 1.3 * torch.randn(count + 2)).sigmoid()
    found = boxes + 0.05 * size.repeat(1, 2) * torch.randn(count + 2, 4)
    return {"boxes": found, "scores": scores, "labels": labels}, {"boxes": boxes[real], "labels": labels[real]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", help="also write an HTML report to this file")
    args = parser.parse_args()

    torch.manual_seed(0)
    metric = DetectionMetrics(class_names=NAMES, diagnostics=True)
    metric.update(*zip(*(generated_frame() for _ in range(1000))))
    evaluation = metric.evaluate()
    print(f"Generated data: no real flood, camera or model.\n\n{evaluation}")
    print(f"\nRecall of at least 0.95, with one threshold:\n{evaluation.best(min_recall=0.95)}")
    print(f"\nThe same for every class, each with its own:\n{evaluation.best(min_recall=0.95, per_class=True)}")
    try:
        evaluation.best(min_recall=0.95, max_false_positives_per_image=0.01)
    except ValueError as error:
        print(f"\n{error}")
    if args.report:
        evaluation.save_report(args.report, "Flood warning (generated data)")


if __name__ == "__main__":
    main()
