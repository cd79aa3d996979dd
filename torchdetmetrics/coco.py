"""``COCOeval`` and ``CocoEvaluator``: stand-ins for pycocotools' class, and for its wrapper in training code."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .adapters.coco_inputs import dataset_of
from .adapters.coco_params import Accumulated, Params, normalize
from .adapters.coco_run import Matched, Run, StandIn
from .adapters.coco_summary import Mean, named_means, table
from .protocols import FREQUENCY_GROUPS
from .state.process_groups import world_size

__all__ = ["COCOeval", "CocoEvaluator", "Params"]


class COCOeval(StandIn):
    """A stand-in for ``pycocotools.cocoeval.COCOeval``, with its ``params``, printed lines, ``stats`` and ``eval``.

    It works in this process alone, and changes neither of its inputs. docs/coco_evaluator.md lists what is not offered.

    Args:
        cocoGt: A ``COCO`` object of pycocotools or faster-coco-eval.
        cocoDt: What its ``loadRes()`` has returned.
        iouType: ``"bbox"``, ``"segm"`` or ``"keypoints"``.
        lvis_style: As in faster-coco-eval, judge a class only in the images that were checked for it.
        print_function: Gets each line in place of ``print``.
    """

    _NOT_OFFERED = (
        *("evalImgs", "ious", "_gts", "_dts", "_paramsEval"),
        *("_prepare", "computeIoU", "computeOks", "evaluateImg"),
    )

    def __init__(
        self,
        cocoGt: Any = None,
        cocoDt: Any = None,
        iouType: str = "segm",
        *,
        lvis_style: bool = False,
        print_function: Callable[[str], Any] = print,
        **others: Any,
    ) -> None:
        self._refuse_arguments(others)
        self.cocoGt, self.cocoDt, self.params = cocoGt, cocoDt, Params(iouType)
        self.lvis_style, self.print_function = lvis_style and iouType != "keypoints", print_function
        self.eval: dict[str, Any] = {}
        self.stats: Any = []
        self._matched: Matched | None = None
        if cocoGt is not None:
            dataset = dataset_of("cocoGt", cocoGt)
            self.params.imgIds = sorted({image["id"] for image in dataset.get("images", ())})
            self.params.catIds = sorted(category["id"] for category in dataset.get("categories", ()))

    def evaluate(self) -> None:
        """Match the results under ``params``, whose ids and caps are sorted first."""
        self._refuse_replaced_members()
        start = time.perf_counter()
        self.print_function("Running per image evaluation...")
        normalize(self.params)
        self.print_function(f"Evaluate annotation type *{self.params.iouType}*")
        run = Run(self.cocoGt, self.lvis_style)
        self._matched, self.eval = run.match_results(self.cocoDt, self.params), {}
        self._done(start)

    def accumulate(self, p: Params | None = None) -> None:
        """Set ``eval``. Its ``precision``, ``recall`` and ``scores`` are computed when one of them is first read."""
        self._refuse_replaced_members()
        start, params = time.perf_counter(), self.params if p is None else p
        if self._matched is None:
            raise RuntimeError("accumulate(): nothing has been matched yet. Call evaluate() first.")
        self.print_function("Accumulating evaluation results...")
        self.eval = self._matched.accumulate(params)
        self._done(start)

    def summarize(self) -> None:
        """Print pycocotools' table, and set ``stats`` to its numbers, which are -1 where undefined."""
        means = list(table(self.params))
        self.stats = np.array(list(map(self._value, means)))
        for mean, value in zip(means, self.stats):
            self.print_function(mean.line(self.params, value))

    @property
    def stats_as_dict(self) -> dict[str, float]:
        """The summary under faster-coco-eval's names, at the largest cap. ``lvis_style`` adds APr, APc and APf."""
        means = named_means(self.params)
        values = {name: self._value(mean) for name, mean in means.items()}
        if self.lvis_style:
            groups = {each["id"]: each.get("frequency") for each in dataset_of("cocoGt", self.cocoGt)["categories"]}
            for group in FREQUENCY_GROUPS:
                classes = [place for place, each in enumerate(self.params.catIds) if groups.get(each) == group]
                values[f"AP{group}"] = self._value(means["AP_all"], classes)
        return values

    def _value(self, mean: Mean, classes: Sequence[int] | slice = slice(None)) -> float:
        if not self.eval:
            raise RuntimeError("There is nothing to summarize yet. Call accumulate() first.")
        if isinstance(self.eval, Accumulated) and self.eval.pending:
            return mean.value(self.params, self.eval.part, classes)
        return mean.value(self.params, lambda name, area, cap: self.eval[name][..., area, cap], classes)

    def _done(self, start: float) -> None:
        self.print_function(f"DONE (t={time.perf_counter() - start:.2f}s).")


class CocoEvaluator(StandIn):
    """A stand-in for the class of this name in torchvision's references, DETR, RT-DETR and D-FINE.

    Predictions stay on their device, and are matched there. Each image counts once, however a sampler pads.

    Args:
        coco_gt: A ``COCO`` object of pycocotools or faster-coco-eval. It is read at the first ``update()``.
        iou_types: Some of ``"bbox"``, ``"segm"`` and ``"keypoints"``.
        lvis_style: As for :class:`COCOeval`.

    Attributes:
        coco_eval: A :class:`COCOeval` for each type, with ``params``, and in the end ``stats`` and ``eval``.
        img_ids: The ids that this process has passed to ``update()``.
    """

    _NOT_OFFERED = (
        *("eval_imgs", "prepare"),
        *("prepare_for_coco_detection", "prepare_for_coco_segmentation", "prepare_for_coco_keypoint"),
    )

    def __init__(self, coco_gt: Any, iou_types: Sequence[str], lvis_style: bool = False, **others: Any) -> None:
        self._refuse_arguments(others)
        dataset_of("coco_gt", coco_gt)
        self.coco_gt, self.lvis_style = coco_gt, lvis_style
        self.iou_types = [iou_types] if isinstance(iou_types, str) else iou_types
        self._runs: dict[str, Run] = {}
        CocoEvaluator.cleanup(self)  # A subclass's own may need what its constructor has not set yet.

    def cleanup(self) -> None:
        """Forget all predictions, and make ``coco_eval`` anew, with default ``params``."""
        self.coco_eval = {
            kind: COCOeval(self.coco_gt, None, kind, lvis_style=self.lvis_style) for kind in self.iou_types
        }
        self.img_ids: list[Any] = []
        self._runs = {
            kind: Run(self.coco_gt, each.lvis_style, self._runs.get(kind)) for kind, each in self.coco_eval.items()
        }

    def update(self, predictions: Mapping[Any, Any]) -> None:
        """Add ``{image_id: prediction}``, each with ``scores``, category ids as ``labels``, and shapes.

        The shapes are xyxy ``boxes``, ``masks [N, 1, H, W]`` or ``keypoints [N, P, 3]``, in original pixels. ``{}``
        means no detections. If this raises, nothing has been added.
        """
        self._refuse_replaced_members()
        if not isinstance(predictions, Mapping):
            raise TypeError(f"update(): expected {{image_id: prediction}}, found {type(predictions).__name__}.")
        batches = {kind: self._runs[kind].read(predictions, each.params) for kind, each in self.coco_eval.items()}
        for kind, own in batches.items():
            self._runs[kind].extend(own)
            self.coco_eval[kind]._matched = None
        self.img_ids.extend(predictions)

    def synchronize_between_processes(self) -> None:
        """Match, and gather the outcomes of all processes. Every process must call it, also one without images."""
        for kind, each in self.coco_eval.items():
            each._matched = self._runs[kind].match(each.params, sync=True)

    def accumulate(self) -> None:
        """Call ``accumulate()`` of each type. In a single process, it synchronizes if that has not been done."""
        if any(each._matched is None for each in self.coco_eval.values()):
            if world_size(None) > 1:
                raise RuntimeError(
                    "accumulate(): the processes' images have not been gathered since the last update(). "
                    "Call synchronize_between_processes() in every process first."
                )
            self.synchronize_between_processes()
        for each in self.coco_eval.values():
            each.accumulate()

    def summarize(self) -> None:
        """Print each type and its table, and set its ``stats``."""
        for kind, each in self.coco_eval.items():
            print(f"IoU metric: {kind}")
            each.summarize()

    @property
    def stats_as_dict(self) -> dict[str, dict[str, float]]:
        """Each type's :attr:`COCOeval.stats_as_dict`."""
        return {kind: each.stats_as_dict for kind, each in self.coco_eval.items()}
