"""Every accepted form of input gives the result of the plain one."""

import json

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from pycocotools import mask as codec
from torchvision import tv_tensors
from torchvision.ops import batched_nms, box_convert
from torchvision.transforms import v2

from tests.report.support import Page, harbor, write_pictures
from tests.support.references import annotations, coco_numbers
from tests.support.samples import (
    A,
    B,
    C,
    as_xyxy,
    assert_same,
    found,
    numbers,
    random_boxes,
    random_rotated,
    random_set,
    score,
    truth,
)
from torchdetmetrics import DetectionMetrics, DetectionWarning, evaluate
from torchdetmetrics.files import read
from torchdetmetrics.protocols import COCO_CATEGORY_IDS

pytestmark = pytest.mark.filterwarnings("ignore:.*max_detections")
SIZE = (256, 512)
FRAME = torch.tensor([512, 256, 512, 256])


def changed(samples, **functions):
    return [sample | {key: function(sample) for key, function in functions.items()} for sample in samples]


@pytest.fixture
def plain():
    preds, targets = map(as_xyxy, random_boxes(1))
    return preds, targets, score(preds, targets)


@pytest.mark.parametrize("relative", ["", "rel_"])
@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
def test_formats(plain, box_format, relative):
    preds, targets, expected = plain
    convert = {"boxes": lambda s: box_convert(s["boxes"], "xyxy", box_format) / (FRAME if relative else 1)}
    converted = changed(targets, image_size=lambda _: SIZE, **convert)
    assert_same(score(changed(preds, **convert), converted, box_format=relative + box_format), expected, 0)
    assert_same(score(preds, converted, target_box_format=relative + box_format), expected, 0)


def test_relative_boxes_without_a_size_have_no_size_metrics(plain):
    preds, targets = (changed(side, boxes=lambda s: s["boxes"] / FRAME) for side in plain[:2])
    expected = {key: np.nan if key[4:] in ("small", "medium", "large") else v for key, v in plain[2].items()}
    assert_same(score(preds, targets, box_format="rel_xyxy"), expected)
    with pytest.warns(DetectionWarning, match="rel_"):
        assert_same(score(preds, targets), expected)
    with pytest.warns(DetectionWarning, match="collapsed"):
        assert score(preds, plain[1])["map"] == 0
    with pytest.raises(ValueError, match="image_size"):
        score(plain[0], targets, target_box_format="rel_xyxy")


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("filler", [-1, 0])
def test_padded_batches(iou_type, filler):
    preds, targets, options = random_set(0, iou_type)
    if iou_type == "segm":
        preds, targets = (changed(side, masks=lambda s: s["masks"][:, :75, :64]) for side in (preds, targets))
        filler = -1

    def padded(side):
        pad = torch.nn.utils.rnn.pad_sequence
        return {key: pad([s[key] for s in side], True, filler if key == "labels" else 0) for key in side[0]}

    metric = DetectionMetrics(**options)
    metric.update(padded(preds[:5]), padded(targets[:5]))
    metric.update(padded(preds[5:]), targets[5:])
    assert_same(numbers(metric.compute()), score(preds, targets, **options), 0)


def encoded(masks):
    return [codec.encode(np.asfortranarray(mask.byte().numpy())) for mask in masks]


MASK_FORMS = {
    "probabilities": lambda m: m[:, None] * 0.4 + 0.3,
    "half": lambda m: m.half(),
    "0 and 255": lambda m: m.byte() * 255,
    "int64": lambda m: m.long(),
    "transposed storage": lambda m: m.transpose(1, 2).contiguous().transpose(1, 2),
    "every other column": lambda m: m.repeat_interleave(2, 2)[:, :, ::2],
    "unaligned": lambda m: torch.cat([m.new_zeros(3), m.flatten()])[3:].view(m.shape),
    "numpy": lambda m: m.numpy(),
    "tv_tensors": tv_tensors.Mask,
    "run lengths": encoded,
    "run lengths as text": lambda m: [rle | {"counts": rle["counts"].decode()} for rle in encoded(m)],
}


@pytest.mark.parametrize("form", MASK_FORMS)
def test_mask_forms(form, chunking):
    preds, targets, options = random_set(1, "segm", images=5)
    expected = score(preds, targets, **options)
    other = [changed(side, masks=lambda s: MASK_FORMS[form](s["masks"])) for side in (preds, targets)]
    assert_same(score(*other, batch=2, **options), expected, 0)
    assert_same(score(other[0], targets, **options), expected, 0)


def test_masks_from_pillow_whose_true_is_255():
    preds, targets, options = random_set(1, "segm", images=5)

    def through_pillow(sample):
        masks = [np.array(Image.fromarray(mask.numpy()).convert("1")) for mask in sample["masks"]]
        return torch.from_numpy(np.stack(masks)) if masks else sample["masks"]

    expected = score(preds, targets, **options)
    assert_same(score(preds, changed(targets, masks=through_pillow), **options), expected, 0)
    assert_same(score(changed(preds, masks=through_pillow), targets, **options), expected, 0)


@pytest.mark.parametrize("size", [(1, 1), (3, 2051), (2053, 1), (17, 4099), (64, 64)])
def test_masks_of_odd_sizes_full_and_noisy(size):
    generator = torch.Generator().manual_seed(0)
    masks = torch.rand(6, *size, generator=generator) < torch.tensor([1, 0.9, 0.7, 1, 0.95, 0.8])[:, None, None]
    preds = [{"masks": masks[:3], "labels": torch.zeros(3).long(), "scores": torch.tensor([0.2, 0.9, 0.5])}]
    targets = [{"masks": masks[3:], "labels": torch.zeros(3).long()}]
    assert_same(score(preds, targets, iou_type="segm", per_class=True), coco_numbers(preds, targets, "segm"))


def test_no_pixels_stay_in_the_state():
    import pickle

    masks = torch.ones(3, 1000, 1000, dtype=torch.bool)
    metric = DetectionMetrics(iou_type="segm")
    metric.update(*[[{"masks": masks, "labels": [0, 0, 1]}]] * 2)
    assert len(pickle.dumps(metric)) < 20_000


def test_predictions_without_scores_keep_their_order():
    assert score([truth(A, C)], [truth(A, B)])["map"] == pytest.approx(51 / 101)
    result = score([truth(C, A)], [truth(A, B)])
    assert (result["map"], result["precision"], result["recall"]) == pytest.approx((0.5 * 51 / 101, 0.5, 0.5))


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_nms_first(iou_type):
    preds, targets, _ = random_set(2, iou_type, ties=False, labels=(3, 10**9))
    preds, targets = as_xyxy(preds), as_xyxy(targets)
    kept = [batched_nms(pred["boxes"], pred["scores"], pred["labels"] // 10**9, 0.4) for pred in preds]
    expected = score([{k: v[rows] for k, v in p.items()} for p, rows in zip(preds, kept)], targets, iou_type=iou_type)
    assert_same(score(preds, targets, batch=3, iou_type=iou_type, nms_threshold=0.4), expected, 0)


def test_nms_leaves_broken_predictions_as_false_positives():
    with pytest.warns(DetectionWarning, match="1 of 2"):
        result = score([found(([torch.nan] * 4, 0.9), (A, 0.8), (A, 0.7))], [truth(A)], nms_threshold=0.5)
    assert result["map"] == 0.5


def test_v2_targets(plain):
    preds, targets, expected = plain

    def wrapped(index, target):
        if not len(target["labels"]):
            return {"image_id": index}
        name = ("XYXY", "XYWH", "CXCYWH")[index % 3]
        boxes = box_convert(target["boxes"], "xyxy", name.lower())
        boxes = tv_tensors.BoundingBoxes(boxes, format=name, canvas_size=SIZE)
        return {"image_id": index, "boxes": boxes, "labels": target["labels"], "iscrowd": target["iscrowd"].tolist()}

    for batch in (1, 8):
        assert_same(score(preds, [wrapped(*each) for each in enumerate(targets)], batch=batch), expected, 0)


def test_rotated_tv_tensors():
    preds, targets = random_rotated(0)

    def wrapped(sample):
        corners = box_convert(sample["boxes"], "cxcywhr", "xyxyxyxy")
        return tv_tensors.BoundingBoxes(corners, format="XYXYXYXY", canvas_size=SIZE)

    options = {"iou_type": "rotated", "box_format": "cxcywhr"}
    assert_same(score(preds, changed(targets, boxes=wrapped), **options), score(preds, targets, **options))


@pytest.mark.parametrize(
    ("name", "iou_type"),
    [("FasterRCNN", "bbox"), ("MaskRCNN", ("bbox", "segm")), ("KeypointRCNN", ("bbox", "keypoints"))],
)
def test_torchvision_models_find_their_own_output(name, iou_type):
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    anchors = torchvision.models.detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))
    options = {"min_size": 64, "max_size": 64, "rpn_anchor_generator": anchors, "box_detections_per_img": 3}
    model = getattr(torchvision.models.detection, name)(backbone, 3, **options).eval()
    preds = model([torch.rand(3, 64, 64), torch.rand(3, 48, 64)])
    targets = [{key: value for key, value in pred.items() if "scores" not in key} for pred in preds]
    threshold = float(preds[0]["masks"].detach().max()) / 2 if name == "MaskRCNN" else 0.5
    result = score(preds, targets, iou_type=iou_type, mask_threshold=threshold)
    assert [value for key, value in result.items() if key.endswith("map")] == [1] * (1 if name == "FasterRCNN" else 2)


def test_hugging_face_output_and_labels():
    import transformers
    from transformers.models.detr.modeling_detr import DetrObjectDetectionOutput

    processor = transformers.DetrImageProcessor(size={"shortest_edge": 400, "longest_edge": 900}, do_pad=False)
    boxes = [[10.0, 20, 30, 30], [100, 50, 90, 120]]
    records = [{"bbox": b, "category_id": n + 1, "area": b[2] * b[3], "iscrowd": 0} for n, b in enumerate(boxes)]
    labels = processor(
        images=[Image.new("RGB", (320, 200))] * 2,
        annotations=[{"image_id": 7, "annotations": records}, {"image_id": 8, "annotations": []}],
        return_tensors="pt",
    )["labels"]
    logits = torch.tensor([[[0, 9.0, 0, 0], [0, 0, 8, 0]], [[0, 0, 0, 9]] * 2])
    output = DetrObjectDetectionOutput(logits=logits, pred_boxes=labels[0]["boxes"].expand(2, 2, 4))
    sizes = torch.stack([label["orig_size"] for label in labels])
    preds = processor.post_process_object_detection(output, threshold=0, target_sizes=sizes)
    result = score(preds, labels)
    assert_same(result, {"map": 1, "map_small": 1, "map_medium": np.nan, "map_large": 1})
    unscaled = processor.post_process_object_detection(output, threshold=0)
    assert_same(score(unscaled, labels, box_format="rel_xyxy"), result)


def test_supervision_detections():
    import supervision

    preds, targets, _ = random_set(3, "segm", crowds=False)
    preds, targets, options = as_xyxy(preds), as_xyxy(targets), {"iou_type": ("bbox", "segm")}

    def detections(sample):
        if not len(sample["labels"]):
            return supervision.Detections.empty()
        scores = sample["scores"].numpy() if "scores" in sample else None
        return supervision.Detections(
            sample["boxes"].numpy(), sample["masks"].numpy(), scores, sample["labels"].numpy()
        )

    ours = score(list(map(detections, preds)), list(map(detections, targets)), batch=3, **options)
    assert_same(ours, score(preds, targets, **options), 0)


@pytest.mark.optional
def test_ultralytics_results():
    pytest.importorskip("ultralytics")
    from ultralytics.engine.results import Results

    preds, targets, _ = random_set(3, "segm")
    preds, targets, options = as_xyxy(preds), as_xyxy(targets), {"iou_type": ("bbox", "segm")}

    def results(pred, **parts):
        size = pred["masks"].shape[1:] if "masks" in pred else SIZE
        return Results(np.zeros((*size, 3), np.uint8), "image.jpg", {0: "a", 1: "b", 2: "c"}, **parts)

    def table(shapes, pred):
        return torch.cat([shapes, pred["scores"][:, None], pred["labels"][:, None]], 1)

    ours = [results(p, boxes=table(p["boxes"], p), masks=p["masks"].byte() if len(p["masks"]) else None) for p in preds]
    assert_same(score(ours, targets, batch=3, **options), score(preds, targets, **options), 0)

    preds, targets = random_rotated(1)
    turned = [results(p, obb=table(p["boxes"] * torch.tensor([1, 1, 1, 1, -torch.pi / 180]), p)) for p in preds]
    options = {"iou_type": "rotated", "box_format": "cxcywhr"}
    assert_same(score(turned, targets, **options), score(preds, targets, **options))


def test_the_package_imports_none_of_those_libraries():
    import subprocess
    import sys

    code = (
        "import sys, torchdetmetrics as t; assert 'torch' not in sys.modules; t.evaluate([{}], [{}]);"
        "others = {'transformers', 'ultralytics', 'supervision', 'pycocotools', 'matplotlib', 'torchmetrics'};"
        "assert not others & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_crowds_and_areas_of_a_supervision_data_set(tmp_path):
    import supervision

    preds, targets = random_boxes(3, labels=(0, 1, 2))
    targets = changed(targets, area=lambda s: s["boxes"][:, 2] * s["boxes"][:, 3] / 2)
    images = [{"id": n, "file_name": f"{n}.png", "height": 256, "width": 256} for n in range(8)]
    categories = [{"id": n, "name": str(n)} for n in range(3)]
    (tmp_path / "gt.json").write_text(
        json.dumps({"images": images, "categories": categories, "annotations": annotations(targets)})
    )
    dataset = supervision.DetectionDataset.from_coco(str(tmp_path), str(tmp_path / "gt.json"))
    loaded = [dataset.annotations[str(tmp_path / f"{n}.png")] for n in range(8)]
    assert_same(score(as_xyxy(preds), loaded, batch=3, per_class=True), coco_numbers(preds, targets))


def test_a_report_scales_boxes_that_a_transform_has_resized(tmp_path):
    """The pictures on disk are the originals, and only the boxes' ``canvas_size`` says that they were resized."""
    (preds, targets), folder = harbor(), write_pictures(tmp_path / "images")
    resize, pages = v2.Resize(60), []
    resized = [
        each | {"boxes": resize(tv_tensors.BoundingBoxes(each["boxes"], format="xyxy", canvas_size=(120, 160)))}
        for each in targets
    ]
    halved = changed(preds, boxes=lambda s: s["boxes"] / 2)
    stated = [each | {"boxes": each["boxes"] / 2, "image_size": (60, 80)} for each in targets]
    for number, own in enumerate((resized, stated)):
        evaluate(halved, own, diagnostics=True).save_report(tmp_path / f"{number}.html", images=folder)
        pages.append(Page(tmp_path / f"{number}.html").attributes)
    assert pages[0] == pages[1]


def test_angles_in_radians():
    preds, targets = random_rotated(0)
    turned = [
        changed(s, boxes=lambda s: s["boxes"] * torch.tensor([1, 1, 1, 1, -torch.pi / 180]).double())
        for s in (preds, targets)
    ]
    expected = score(preds, targets, iou_type="rotated", box_format="cxcywhr")
    assert_same(score(*turned, iou_type="rotated", box_format="cxcywha"), expected)
    assert_same(
        score(preds, turned[1], iou_type="rotated", box_format="cxcywhr", target_box_format="cxcywha"), expected
    )
    for sides, option in ((turned, " box_format"), ((preds, turned[1]), "target_box_format")):
        with pytest.warns(DetectionWarning, match=f"look like radians.*{option}='cxcywha'"):
            score(*sides, batch=3, iou_type="rotated", box_format="cxcywhr")
    with pytest.warns(DetectionWarning, match="look like degrees.*'cxcywhr'"):
        score(preds, targets, iou_type="rotated", box_format="cxcywha")
    upright = [{"boxes": [[20, 20, 10, 5, 0], [50, 50, 10, 5, 3]], "labels": [0, 0]}]
    assert score(upright, upright, iou_type="rotated", box_format="cxcywhr")["map"] == 1


def test_rotated_boxes_under_other_options_are_told_what_to_pass():
    sides = random_rotated(0)
    for options in ({}, {"iou_type": "rotated"}, {"box_format": "cxcywha"}):
        with pytest.raises(ValueError, match="iou_type='rotated'"):
            score(*sides, **options)


IDS = torch.tensor(COCO_CATEGORY_IDS)


@pytest.mark.parametrize(
    ("predicted", "true", "remedy"),
    [
        (lambda n: n, lambda n: IDS[n], r"80 classes stand against.*IDS\)\[labels\]"),
        (lambda n: n + 1, lambda n: IDS[n], r"\[labels - 1\]"),
        (lambda n: IDS[n], lambda n: n, "map the targets"),
        (lambda n: n, lambda n: n + 1, "add 1"),
        (lambda n: n + 1, lambda n: n, "subtract 1"),
    ],
)
def test_another_numbering_of_the_classes_is_named(predicted, true, remedy):
    targets = as_xyxy(random_boxes(0, labels=range(80), ties=False)[1])
    with pytest.warns(DetectionWarning, match=remedy):
        score(*(changed(targets, labels=lambda s, f=f: f(s["labels"])) for f in (predicted, true)))


def test_real_detections_with_80_classes_and_untrained_ones(data):
    files, generator = read(data / "coco_detr/gt.json", data / "coco_detr/results_bbox.json"), torch.Generator()
    assert tuple(files.class_names) == COCO_CATEGORY_IDS
    labels = files.preds.columns["labels"]
    with pytest.warns(DetectionWarning, match="91 category ids"):
        score(files.preds.with_columns(labels=torch.searchsorted(IDS, labels)), files.targets)
    for untrained in (labels * 0, torch.randint(80, labels.shape, generator=generator.manual_seed(0))):
        assert score(files.preds.with_columns(labels=untrained), files.targets)["map"] < 0.05


def test_a_single_class_that_is_numbered_otherwise_is_named():
    with pytest.warns(DetectionWarning, match="add 1"):
        score([found((A, 0.9), (B, 0.8))] * 10, [truth(A, B, labels=[1, 1])] * 10)


def test_real_detections_in_other_coordinates_are_named(data):
    files = read(data / "coco_detr/gt.json", data / "coco_detr/results_bbox.json")
    preds, truth_file = files.preds, data / "coco_detr/gt.json"
    boxes, ids = preds.columns["boxes"], files.targets.host_ids().tolist()
    assert preds.box_format == "xywh"
    for wrong in (boxes * 0.5, boxes * 1.6, box_convert(boxes, "xywh", "xyxy")):
        with pytest.warns(DetectionWarning, match="other coordinates"):
            score(preds.with_columns(boxes=wrong), files.targets)
    with pytest.warns(DetectionWarning, match="other coordinates"):
        evaluate(preds.with_columns(boxes=boxes * 0.5), ids, ground_truth=truth_file)

    # A model that is merely weak, or that sees people everywhere, gets no warning.
    noise = torch.randn(boxes.shape, generator=torch.Generator().manual_seed(0)) * torch.tensor([0.2, 0.2, 0, 0])
    assert score(preds.with_columns(boxes=boxes + noise * boxes[:, 2:].repeat(1, 2)), files.targets)["map"] < 0.15
    people = preds.with_columns(boxes=boxes * 0.5, labels=torch.ones_like(preds.columns["labels"]))
    assert score(people, files.targets)["map"] < 0.01
