"""Real model classes of transformers, tiny and randomly initialized, each with its real processor."""

import torch
import transformers as hf

from tests.support.trainer_models import SMALL

NAMES = {0: "disc", 1: "square", 2: "triangle"}
SQUARE = {"height": 64, "width": 64}
_LAYERS = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 12}
_VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
_REAL_TIME = _LAYERS | {"d_model": 32, "encoder_hidden_dim": 32, "encoder_in_channels": [16] * 3, "num_denoising": 0}
_REAL_TIME |= {"decoder_in_channels": [32] * 3}


def _resnet(*stages):
    sizes = {"embedding_size": 8, "hidden_sizes": [16] * 4, "depths": [1] * 4, "layer_type": "basic"}
    return hf.ResNetConfig(**sizes, out_indices=list(stages or range(1, 5)))


def _detr(config, *stages, d_model=32, **options):
    return config(backbone_config=_resnet(*stages), d_model=d_model, init_std=0.1, **_LAYERS, **options)


def _rf_detr():
    backbone = hf.RfDetrDinov2Config(**_VIT, image_size=64, num_windows=1, out_indices=[1, 2])
    sizes = {"d_model": 32, "decoder_layers": 1, "decoder_ffn_dim": 32, "intermediate_size": 32, "c2f_num_blocks": 1}
    return hf.RfDetrConfig(backbone_config=backbone, num_queries=12, group_detr=1, **sizes)


def _mask2former():
    widths = dict.fromkeys(("feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"), 32)
    sizes = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 12, "train_num_points": 64}
    return hf.Mask2FormerConfig(backbone_config=_resnet(), init_std=0.3, **widths, **sizes)


def _maskformer():
    decoder = _detr(hf.DetrConfig)
    return hf.MaskFormerConfig(
        backbone_config=_resnet(), decoder_config=decoder, fpn_feature_size=32, mask_feature_size=32, init_std=0.3
    )


def _eomt():
    return hf.EomtConfig(
        **_VIT, image_size=64, num_blocks=1, num_queries=12, train_num_points=64, initializer_range=0.3
    )


def _yolos():
    return hf.YolosConfig(**_VIT, intermediate_size=32, image_size=[64, 96], num_detection_tokens=12)


_EOMT_SIZE = {"shortest_edge": 64, "longest_edge": 64}
# By the model's class: its configuration, the family of its processor, and that one's options.
_MODELS = {
    "DetrForObjectDetection": (lambda: _detr(hf.DetrConfig), "Detr", {"size": SMALL}),
    "YolosForObjectDetection": (_yolos, "Yolos", {"size": SMALL}),
    "ConditionalDetrForObjectDetection": (lambda: _detr(hf.ConditionalDetrConfig), "ConditionalDetr", {"size": SMALL}),
    "DeformableDetrForObjectDetection": (
        lambda: _detr(hf.DeformableDetrConfig, 2, 3, 4, num_feature_levels=3),
        "DeformableDetr",
        {"size": SMALL},
    ),
    "RTDetrForObjectDetection": (
        lambda: hf.RTDetrConfig(backbone_config=_resnet(2, 3, 4), **_REAL_TIME),
        "RTDetr",
        {"size": SQUARE},
    ),
    "DFineForObjectDetection": (
        lambda: hf.DFineConfig(backbone_config=_resnet(2, 3, 4), **_REAL_TIME),
        "RTDetr",
        {"size": SQUARE},
    ),
    "RfDetrForObjectDetection": (_rf_detr, "RfDetr", {"size": SQUARE}),
    "RfDetrForInstanceSegmentation": (_rf_detr, "RfDetr", {"size": SQUARE}),
    "DetrForSegmentation": (lambda: _detr(hf.DetrConfig, d_model=128), "Detr", {"size": SMALL}),
    "Mask2FormerForUniversalSegmentation": (_mask2former, "Mask2Former", {"size": SMALL, "ignore_index": 255}),
    "MaskFormerForInstanceSegmentation": (_maskformer, "MaskFormer", {"size": SMALL, "ignore_index": 255}),
    "EomtForUniversalSegmentation": (_eomt, "Eomt", {"size": _EOMT_SIZE, "do_pad": True, "ignore_index": 255}),
}
DETECTORS = [name for name in _MODELS if name.endswith("Detection")]


def tiny(name):
    make, family, options = _MODELS[name]
    config = make()
    config.id2label = NAMES
    torch.manual_seed(0)
    return getattr(hf, name)(config).eval(), getattr(hf, f"{family}ImageProcessor")(**options)


def small_truth(count=7):
    """A COCO file of small images of several aspects, with two rectangles in each."""
    sizes = [(90, 120), (120, 80), (100, 100), (70, 130)]
    images = [{"id": 10 + n, "height": sizes[n % 4][0], "width": sizes[n % 4][1]} for n in range(count)]
    boxes = [(image, [5 + n, 4 + 30 * k, 40 + n, 25]) for n, image in enumerate(images) for k in range(2)]
    objects = [rectangle(n + 1, image["id"], n % 3, box) for n, (image, box) in enumerate(boxes)]
    return {"images": images, "annotations": objects, "categories": [{"id": k, "name": v} for k, v in NAMES.items()]}


def rectangle(number, image_id, category_id, box):
    x, y, w, h = box
    shape = {"bbox": box, "area": w * h, "segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]]}
    return {"id": number, "image_id": image_id, "category_id": category_id, "iscrowd": 0, **shape}
