"""Every interface and analysis on a small and a large input."""

import contextlib
import copy
import io
import logging
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from operator import methodcaller
from pathlib import Path

import torch

from torchdetmetrics import DetectionMetrics, MeanAveragePrecision, compare, draw_grid, evaluate
from torchdetmetrics.coco import COCOeval, CocoEvaluator
from torchdetmetrics.files import read, write_coco_results

from .measuring import BATCH, filled, quietly, timed
from .peers import save
from .saved_formats import as_table, as_voc, as_yolo, photograph
from .workloads import Shape, box_set, on

SIZES = {"small ms": Shape(120, 5, 4, 30), "large ms": Shape(4000, 300, 15, 150, side=40)}
IMAGE, RUNS = torch.rand(3, 480, 640), 3


def _validation(batches, device, **options):
    import pytorch_lightning as pl

    class Replay(pl.LightningModule):
        def validation_step(self, batch):
            return {"preds": batch[0], "targets": batch[1], "images": [IMAGE] * len(batch[0])}

        def transfer_batch_to_device(self, batch, *_):
            return batch

    logging.disable(logging.INFO)
    options = {"accelerator": torch.device(device).type, "devices": 1, "logger": False} | options
    trainer = pl.Trainer(enable_progress_bar=False, **options)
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


def _metrics(preds, targets, batches, paths):
    def scored(preds=preds, targets=targets, **options):
        return lambda: filled(preds, targets, **options).compute()

    arrays = [[{key: value.cpu().numpy() for key, value in s.items()} for s in side] for side in (preds, targets)]
    adapter, ids = partial(scored, kind=MeanAveragePrecision), list(range(len(preds)))
    return {
        "metric, batches of 16": scored(),
        "metric, batches of 1": scored(batch=1),
        "metric, padded batches": partial(_fed, [tuple(map(_padded, batch)) for batch in batches]),
        "metric, NumPy arrays": scored(*arrays),
        "metric, tensor image ids": scored(preds, [t | {"image_id": torch.tensor(n)} for n, t in enumerate(targets)]),
        "metric, ground_truth": scored(preds, ids, ground_truth=read(paths[0])),
        "metric, per_class": scored(per_class=True),
        "metric, all four statistics": scored(statistics=["olrp", "miss_rate", "froc", "mean_iou"]),
        "metric, diagnostics": scored(diagnostics=True),
        "metric, nms_threshold": scored(nms_threshold=0.6),
        "forward() on every batch": partial(_fed, batches, "forward"),
        "MeanAveragePrecision": adapter(),
        "MeanAveragePrecision, class_metrics": adapter(class_metrics=True),
        "MeanAveragePrecision, micro": adapter(average="micro"),
        "MeanAveragePrecision, extended_summary": adapter(extended_summary=True),
    }


def _loops(preds, batches, paths, folder, device):
    from pycocotools.coco import COCO
    from pytorch_lightning.loggers import TensorBoardLogger

    from torchdetmetrics.lightning import DetectionMetricsCallback as Callback

    truth = quietly(partial(COCO, paths[0]))
    results = quietly(partial(truth.loadRes, str(paths[1])))

    def coco_evaluator():
        evaluator = CocoEvaluator(truth, ["bbox"])
        for first in range(0, len(preds), BATCH):
            evaluator.update(dict(enumerate(preds[first : first + BATCH], first)))
        return evaluator.synchronize_between_processes(), evaluator.accumulate(), evaluator.summarize()

    def coco_eval():
        evaluator = COCOeval(truth, results, "bbox")
        return evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()

    calls = {
        "Lightning without the callback": _validation(batches, device),
        "Lightning with the callback": _validation(batches, device, callbacks=[Callback()]),
        "CocoEvaluator": coco_evaluator,
        "COCOeval, after loadRes": coco_eval,
    }
    with contextlib.suppress(ModuleNotFoundError):
        logged = {"callbacks": [Callback(log_images=8)], "logger": TensorBoardLogger(folder)}
        calls["Lightning with log_images=8"] = _validation(batches, device, **logged)
    return calls


def _files(preds, targets, paths, folder):
    def scored(*paths):
        files = read(*paths)
        return evaluate(files.preds, files.targets).summary()

    table = as_table(folder / "preds.csv", preds)
    command = [sys.executable, "-m", "torchdetmetrics", "eval", *paths]
    return {
        "JSON files, read and scored": partial(scored, *paths),
        "YOLO folders": partial(scored, as_yolo(folder / "labels", targets), as_yolo(folder / "run", preds)),
        "CSV files": partial(scored, as_table(folder / "truth.csv", targets), table),
        "VOC's XML against CSV": partial(scored, as_voc(folder / "xml", targets), table),
        "the command on JSON, imports included": partial(subprocess.run, command, check=True, capture_output=True),
        "write_coco_results()": partial(write_coco_results, folder / "out.json", preds, range(len(preds))),
    }


def _analyses(preds, targets, folder):
    """Each call is the first on its evaluation, so that it finds nothing cached."""
    evaluation, picture = evaluate(preds, targets, diagnostics=True), photograph(folder)
    plain = (
        "at best pr_curve score_curves calibration per_image confusion_matrix errors detections objects label_issues"
    )

    def pair(own):
        return compare({"a": own.at(0.25), "b": own.at(0.5)})

    calls = {
        "print(evaluation)": str,
        **{f"{name}()": methodcaller(name) for name in plain.split()},
        "best(per_class=True)": methodcaller("best", per_class=True),
        "detections(score=0).to_csv()": lambda own: own.detections(0).to_csv(),
        "subset() of half, scored": lambda own: own.subset(range(0, len(preds), 2)).summary(),
        "group_by() into 10, printed": lambda own: str(own.group_by(lambda image: image % 10)),
        "group_by() into 10, with intervals": lambda own: own.group_by(lambda image: image % 10).intervals(),
        "interval('map')": methodcaller("interval"),
        "interval('f1')": methodcaller("interval", "f1"),
        "compare() of two points": pair,
        "pickled and opened": lambda own: pickle.loads(pickle.dumps(own)),
        "save_report()": methodcaller("save_report", folder / "report.html"),
        "save_report() with pictures": methodcaller("save_report", folder / "report.html", images=lambda _: picture),
    }
    for name, call in calls.items():
        fresh = [copy.copy(evaluation) for _ in range(RUNS + 1)]
        for each in fresh:
            each.summary()  # as compute() has
        yield name, lambda call=call, fresh=fresh: call(fresh.pop())
    yield "draw_grid() of six, saved", lambda: draw_grid([IMAGE] * 6, preds[:6], targets[:6]).savefig(io.BytesIO())


def calls(preds, targets, folder, device):
    """Yield each interface's name and a call of it."""
    batches = [(preds[first : first + BATCH], targets[first : first + BATCH]) for first in range(0, len(preds), BATCH)]
    paths = save(folder, preds, targets)
    yield from _metrics(preds, targets, batches, paths).items()
    yield from _analyses(preds, targets, folder)
    yield from _files(preds, targets, paths, folder).items()
    yield from _loops(preds, batches, paths, folder, device).items()


def run(args):
    rows = {}
    for size, shape in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            for name, call in calls(*on(args.device, box_set(shape, args.seed)), Path(folder), args.device):
                rows.setdefault(name, {"interface": name})[size] = timed(call, min(args.runs, RUNS), patience=2000)
    plain = rows["metric, batches of 16"]["large ms"]
    return [row | {"times the metric": row["large ms"] / plain} for row in rows.values()]
