"""Every interface and analysis on a small and a large input."""

import io
import logging
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

from torchdetmetrics import DetectionMetrics, MeanAveragePrecision, compare, draw_grid, evaluate
from torchdetmetrics.files import write_coco_results

from .measuring import BATCH, filled, timed
from .peers import save
from .workloads import Shape, box_set, on

SIZES = {"small ms": Shape(120, 5, 4, 30), "large ms": Shape(4000, 300, 15, 150, side=40)}


def _validation(batches, device, **options):
    import pytorch_lightning as pl

    class Replay(pl.LightningModule):
        def validation_step(self, batch):
            return batch[0]

        def transfer_batch_to_device(self, batch, *_):
            return batch

    logging.disable(logging.INFO)
    trainer = pl.Trainer(
        accelerator=torch.device(device).type, devices=1, logger=False, enable_progress_bar=False, **options
    )
    loader = torch.utils.data.DataLoader(range(len(batches)), None, collate_fn=batches.__getitem__)
    return partial(trainer.validate, Replay(), loader, verbose=False)


def _padded(samples):
    pad = torch.nn.utils.rnn.pad_sequence
    return {key: pad([sample[key] for sample in samples], True, -1 if key == "labels" else 0) for key in samples[0]}


def _fed(batches, call="update"):
    metric = DetectionMetrics()
    for batch in batches:
        getattr(metric, call)(*batch)
    return metric.compute()


def _calls(preds, targets, folder, device):
    from torchdetmetrics.lightning import DetectionMetricsCallback

    def scored(preds=preds, targets=targets, **options):
        return lambda: filled(preds, targets, **options).compute()

    batches = [(preds[first : first + BATCH], targets[first : first + BATCH]) for first in range(0, len(preds), BATCH)]
    arrays = [[{key: value.cpu().numpy() for key, value in s.items()} for s in side] for side in (preds, targets)]
    evaluation, paths = evaluate(preds, targets, diagnostics=True), save(folder, preds, targets)
    adapter, images = partial(scored, kind=MeanAveragePrecision), [torch.rand(3, 480, 640)] * 6
    return {
        "metric, batches of 16": scored(),
        "metric, batches of 1": scored(batch=1),
        "metric, padded batches": partial(_fed, [tuple(map(_padded, batch)) for batch in batches]),
        "metric, NumPy arrays": scored(*arrays),
        "metric, tensor image ids": scored(preds, [t | {"image_id": torch.tensor(n)} for n, t in enumerate(targets)]),
        "metric, per_class": scored(per_class=True),
        "metric, diagnostics": scored(diagnostics=True),
        "metric, nms_threshold": scored(nms_threshold=0.6),
        "forward() on every batch": partial(_fed, batches, "forward"),
        "adapter": adapter(),
        "adapter, class_metrics": adapter(class_metrics=True),
        "adapter, micro": adapter(average="micro"),
        "adapter, extended_summary": adapter(extended_summary=True),
        "Lightning without the callback": _validation(batches, device),
        "Lightning with the callback": _validation(batches, device, callbacks=[DetectionMetricsCallback()]),
        "the command, imports included": partial(
            subprocess.run, [sys.executable, "-m", "torchdetmetrics", "eval", *paths], check=True, capture_output=True
        ),
        "write_coco_results()": partial(write_coco_results, Path(folder, "out.json"), preds, range(len(preds))),
        "print(evaluation)": partial(str, evaluation),
        **{
            f"{name}()": getattr(evaluation, name)
            for name in (
                "at",
                "best",
                "pr_curve",
                "score_curves",
                "calibration",
                "per_image",
                "confusion_matrix",
                "errors",
            )
        },
        "best(per_class=True)": partial(evaluation.best, per_class=True),
        "subset() of half, scored": lambda: evaluation.subset(range(0, len(preds), 2)).summary(),
        "interval('map')": evaluation.interval,
        "interval('f1')": partial(evaluation.interval, "f1"),
        "compare() of two points": partial(compare, {"a": evaluation.at(0.25), "b": evaluation.at(0.5)}),
        "draw_grid() of six, saved": lambda: draw_grid(images, preds[:6], targets[:6]).savefig(io.BytesIO()),
        "save_report()": partial(evaluation.save_report, Path(folder, "report.html")),
    }


def run(args):
    rows = {}
    for size, shape in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            for name, call in _calls(*on(args.device, box_set(shape, args.seed)), folder, args.device).items():
                rows.setdefault(name, {"interface": name})[size] = timed(call, min(args.runs, 3), patience=2000)
    plain = rows["metric, batches of 16"]["large ms"]
    return [row | {"times the metric": row["large ms"] / plain} for row in rows.values()]
