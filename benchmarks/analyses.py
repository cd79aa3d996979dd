"""The analyses on the coco workload, against one compute() and against hotcoco."""

from functools import partial
from importlib.util import find_spec

from . import peers
from .measuring import filled, quietly, race
from .workloads import SHAPES, box_set, on


def run(args):
    sides = on(args.device, box_set(SHAPES["coco"], args.seed))
    plain, full = filled(*sides), filled(*sides, diagnostics=True)
    evaluation, diagnosed = plain.evaluate(), full.evaluate()
    calls = {
        "compute()": plain.compute,
        "compute() with diagnostics": full.compute,
        "at()": evaluation.at,
        "best()": evaluation.best,
        "best(min_recall=0.5)": partial(evaluation.best, min_recall=0.5),
        "interval('map'), 1,000 resamples": evaluation.interval,
        "confusion_matrix()": diagnosed.confusion_matrix,
        "errors()": diagnosed.errors,
    }
    if find_spec("hotcoco"):
        from hotcoco import COCO, COCOeval

        truth = COCO(peers.dataset(sides[1]))
        evaluator = COCOeval(truth, truth.load_res(peers.results_array(sides[0])), "bbox")
        quietly(evaluator.evaluate)
        calls["hotcoco confusion_matrix()"] = partial(evaluator.confusion_matrix, min_score=diagnosed.score_threshold)
        calls["hotcoco tide_errors()"] = evaluator.tide_errors
    times = race(calls, args.runs)[0]
    for name, milliseconds in times.items():
        yield {"call": name, "ms": milliseconds, "times compute()": milliseconds / times["compute()"]}
