"""Turns the outputs of transformers' detection and segmentation models into predictions."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..config.settings import Settings
from ..ops.arguments import as_integer
from ..ops.devices import budget, no_grad_no_autocast
from .transformers_batches import pads, unpadded_sizes

Predictions = list[dict[str, Any]]
_SUPPORTED = "a model with queries, such as DETR, YOLOS, RT-DETR, D-FINE, RF-DETR, MaskFormer, Mask2Former or EoMT"


def default_iou_type(model: Any, processor: Any) -> str:
    """Return ``"segm"`` for a model that predicts masks, inside whichever wrappers, and else ``"bbox"``."""
    names = (kind.__name__ for module in model.modules() for kind in type(module).__mro__)
    return "segm" if not _decodes_boxes(processor) or any(name.endswith("Segmentation") for name in names) else "bbox"


def _decodes_boxes(processor: Any) -> bool:
    return hasattr(processor, "post_process_object_detection")


class Decoder:
    """Boxes and their scores are the processor's. Masks stay logits, at the resolution that the model gave them.

    Args:
        label_count: How many classes the model's configuration has, or 0 if that is unknown.
        by_id: Whether the targets come from a ground truth, in original pixels.
    """

    def __init__(self, processor: Any, settings: Settings, label_count: int, top_k: int | None, by_id: bool) -> None:
        if not _decodes_boxes(processor) and not hasattr(processor, "post_process_instance_segmentation"):
            raise TypeError(
                f"add_detection_metrics expected the image processor of {_SUPPORTED}, found {type(processor).__name__}."
            )
        self.processor, self._label_count, self._by_id = processor, label_count, by_id
        self._top_k = None if top_k is None else as_integer("top_k", top_k, 1)
        kinds = {plan.geometry.shape_kind for plan in settings.plans}
        self.wants_masks, self._wants_boxes = "masks" in kinds, kinds != {"masks"}
        if kinds & {"keypoints", "rotated boxes"} or (self._wants_boxes and not _decodes_boxes(processor)):
            raise ValueError(
                f"iou_type: expected one for the shapes that {type(processor).__name__} decodes, found one for "
                f"{' and '.join(sorted(kinds))}. Leave iou_type out to score what the model predicts."
            )
        if top_k and _decodes_boxes(processor) and "top_k" not in self._box_arguments():
            raise ValueError(f"{type(processor).__name__} keeps as many detections as queries, so leave top_k out.")

    def decode(
        self, outputs: Any, labels: Sequence[Mapping[str, Any]], mask: Tensor | None
    ) -> tuple[Predictions, Predictions | None]:
        """Return the predictions and, for a ground truth of padded images, their reading in the padded frame."""
        with_boxes = _decodes_boxes(self.processor)
        needed = ["logits", "pred_boxes"] if with_boxes else ["class_queries_logits", "masks_queries_logits"]
        needed += ["pred_masks"] if with_boxes and self.wants_masks else []
        if not isinstance(outputs, Mapping) or any(outputs.get(key) is None for key in needed):
            found = list(outputs) if isinstance(outputs, Mapping) else f"a {type(outputs).__name__}"
            raise ValueError(
                f"add_detection_metrics expected the outputs {needed} for this iou_type and "
                f"{type(self.processor).__name__}, found {found}. It scores {_SUPPORTED}, under return_dict=True."
            )
        logits, shapes, *masks = (outputs[key].detach() for key in needed)
        if len(logits) != len(labels):
            raise ValueError(
                f"add_detection_metrics expected outputs for the batch's {len(labels)} images, found {len(logits)}. "
                "If the processor cuts images into patches, give it do_split_image=False."
            )
        with no_grad_no_autocast():
            regions = self._regions(mask, len(labels)) if self.wants_masks else []
            if not with_boxes:
                return list(map(self._mask_classification, logits.float(), shapes, regions)), None
            logits = logits.float()
            preds = self._boxes(logits, shapes.float(), labels)
            for pred, queries, own, region in zip(preds, self._queries(logits), masks[0], regions) if masks else ():
                pred.update(mask_logits=own[queries], mask_region=region)
            if not self._by_id or mask is None or not self._wants_boxes:
                return preds, None
            return preds, list(map(_beyond_padding, preds, labels, [mask.shape[1:]] * len(preds), unpadded_sizes(mask)))

    def _box_arguments(self) -> Mapping[str, Any]:
        return inspect.signature(self.processor.post_process_object_detection).parameters

    def _post_process(self, logits: Tensor, boxes: Tensor, sizes: Tensor | None = None) -> Predictions:
        extra = {} if self._top_k is None else {"top_k": self._top_k}
        outputs = SimpleNamespace(logits=logits, pred_boxes=boxes)
        return self.processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=sizes, **extra)

    def _boxes(self, logits: Tensor, boxes: Tensor, labels: Sequence[Mapping[str, Any]]) -> Predictions:
        self._check_head(logits.shape[-1])
        if all("orig_size" in each for each in labels):
            sizes = torch.stack([torch.as_tensor(each["orig_size"]) for each in labels])
            return self._post_process(logits, boxes, sizes)
        return [pred | {"box_format": "rel_xyxy"} for pred in self._post_process(logits, boxes)]

    def _check_head(self, columns: int) -> None:
        """Refuse the processor of another family, which would give scores that look plausible and are wrong."""
        probe = self._post_process(torch.zeros(1, 1, 3), torch.ones(1, 1, 4))[0]["scores"]
        softmax = bool(probe[0] < 0.5)  # Such a head has one more column, for "no object".
        if self._label_count and columns != self._label_count + softmax:
            raise ValueError(
                f"{type(self.processor).__name__} expects {self._label_count + softmax} logits for each query of a "
                f"model with {self._label_count} labels, found {columns}. Pass the model's own processor, from "
                "AutoImageProcessor. Models that are prompted with text are not supported."
            )

    def _queries(self, logits: Tensor) -> list[Tensor]:
        """Return the query of each detection, which the processor shows by where it puts boxes that hold its number."""
        boxes = logits.new_zeros(*logits.shape[:2], 4)
        boxes[..., 0] = torch.arange(logits.shape[1], device=logits.device)
        return [pred["boxes"][:, 0].long() for pred in self._post_process(logits, boxes)]

    def _regions(self, mask: Tensor | None, count: int) -> list[tuple[float, ...]]:
        """Return the part of the model's masks that shows each image."""
        if mask is not None:
            return [(0.0, 0.0, w / mask.shape[2], h / mask.shape[1]) for h, w in unpadded_sizes(mask).tolist()]
        if self._by_id and pads(self.processor):
            raise ValueError(
                "With ground_truth, add_detection_metrics expected a 'pixel_mask' in the batch, since the processor "
                "pads. Let the collator add one, [images, height, width] with 1 on the image and 0 on its padding."
            )
        return [(0.0, 0.0, 1.0, 1.0)] * count

    def _mask_classification(self, logits: Tensor, masks: Tensor, region: tuple[float, ...]) -> dict[str, Any]:
        """Return the likeliest pairs of a query and a class, scored also by the mean probability within their masks."""
        probabilities = logits.softmax(1)[:, :-1]  # The last column is "no object".
        scores, pairs = probabilities.flatten().topk(min(self._top_k or len(logits), probabilities.numel()))
        queries, labels = pairs // probabilities.shape[1], pairs % probabilities.shape[1]
        scores = scores * _certainties(masks, region)[queries]
        return {"mask_logits": masks[queries], "mask_region": region, "scores": scores, "labels": labels}


def _certainties(masks: Tensor, region: tuple[float, ...]) -> Tensor:
    """Return ``[N]`` the mean probability over the set pixels of each mask, within the region that shows the image.

    Mask2Former's authors take it at full size. Twice the logits' resolution already shows most of the uncertain rim.
    """
    height, width = (math.ceil(2 * share * side - 1e-6) for share, side in zip(region[:1:-1], masks.shape[1:]))
    means = []
    for part in masks.split(max(1, budget(masks.device).pixels // (4 * masks[0].numel()))):
        shown = interpolate(part[None].float(), scale_factor=2, mode="bilinear")[0, :, :height, :width]
        inside = shown > 0
        means.append(shown.sigmoid_().mul_(inside).sum((1, 2)) / inside.count_nonzero((1, 2)).clamp(min=1))
    return torch.cat(means)


def _beyond_padding(pred: dict[str, Any], labels: Mapping[str, Any], frame: torch.Size, size: Tensor) -> dict[str, Any]:
    """Return a prediction whose boxes were relative to the padded frame, in the pixels of the original image."""
    if "size" in labels and torch.as_tensor(labels["size"]).tolist() != list(frame):
        return pred  # The image was padded after its labels were made, so no model has learned that frame from them.
    factors = torch.stack([frame[1] / size[1].double(), frame[0] / size[0].double()]).repeat(2)
    return pred | {"boxes": pred["boxes"] * factors.to(pred["boxes"].device)}
