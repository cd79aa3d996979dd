"""COCO and LVIS JSON: public data sets, sparse files and bad masks."""

import numpy as np
import pytest

from tests.files.support import QUIET, ROW, edit, published, scored, write
from tests.support.samples import assert_same
from torchdetmetrics.files import read
from torchdetmetrics.files.formats import coco, coco_schema

pytestmark = QUIET


@pytest.mark.parametrize("name", ["val2014_100", "detr", "maskrcnn", "yolact", "keypoints"])
def test_coco_sets_equal_pycocotools(data, name):
    folder = data / f"coco_{name}"
    for results, iou_type, expected in published(folder):
        assert_same(scored(folder / "gt.json", folder / results, iou_type=iou_type), expected)


@pytest.mark.parametrize("name", ["coco_val2014_100", "coco_maskrcnn"])
def test_real_masks_as_dense_tensors_equal_pycocotools(data, name):
    from pycocotools import mask as codec

    from torchdetmetrics import DetectionMetrics

    files, metric = (
        read(data / name / "gt.json", data / name / "results_segm.json", iou_type="segm"),
        DetectionMetrics(iou_type="segm"),
    )
    for image in range(len(files.targets)):
        sides = [side[image : image + 1] for side in (files.preds, files.targets)]
        masks = [codec.decode(list(side.masks[0])).transpose(2, 0, 1) if side.row_count else [] for side in sides]
        preds, target = ({**side.columns, "masks": dense} for side, dense in zip(sides, masks))
        metric.update([preds], [target | {"image_id": files.image_ids[image]}])
    expected = next(values for _, iou_type, values in published(data / name) if iou_type == "segm")
    assert_same({key: value.item() for key, value in metric.compute().items()}, expected)


def test_sparse_coco_files(folder, expected):
    def sparse(record):
        return {key: value for key, value in record.items() if key not in ("area", "iscrowd")} | {
            "image_id": str(record["image_id"])
        }

    edit(
        folder / "gt.json",
        lambda d: {"images": [{"id": str(n)} for n in range(8)], "annotations": list(map(sparse, d["annotations"]))},
    )
    (folder / "gt.json").rename(folder / "GT.JSON")
    assert_same(scored(folder / "GT.JSON", folder / "results.json"), expected)
    write(folder / "results.json", [])
    assert_same(scored(folder / "GT.JSON", folder / "results.json"), {"map": 0, "false_positives": 0})


@pytest.mark.parametrize("extra", [{}, {"note": "},{"}, {"parts": [{}, {}]}])
def test_results_that_are_decoded_in_pieces(folder, expected, monkeypatch, extra):
    monkeypatch.setattr(coco_schema, "_PIECE_BYTES", 200)
    for name in ("results.json", "predictions.json"):
        edit(folder / name, lambda rows: [row | extra for row in rows])
        assert_same(scored(folder / "gt.json", folder / name), expected)
    edit(folder / "results.json", lambda rows: [*rows[:50], ROW | {"bbox": [1]}])
    with pytest.raises(ValueError, match="record 51: "):
        read(folder / "gt.json", folder / "results.json")


def shaped(segmentation, height=8):
    return {
        "images": [{"id": 0, "height": height, "width": height}],
        "annotations": [ROW | {"segmentation": segmentation}],
    }


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (shaped([[0, 0, 5, 0, 5, 1e12]]), "pixels around"),
        (shaped([[0, 0, 5, 0, 5, 5, 1]]), "odd count"),
        (shaped([[0, 0, 5, 0, 5, 5]], 10**6), "an image of 1 to"),
        (shaped([]), "found none"),
        (shaped({"size": [8, 8], "counts": "zzzz"}), "damaged"),
        (shaped({"size": [4, 4], "counts": [16]}), "8x8, found 4x4"),
    ],
)
def test_bad_masks_are_refused_before_pycocotools_sees_them(tmp_path, document, message):
    write(tmp_path / "gt.json", document)
    with pytest.raises(ValueError, match=rf"annotations\[0\]: .*{message}"):
        read(tmp_path / "gt.json", iou_type="segm")


@pytest.mark.parametrize("name", ["results.json", "predictions.json"])
def test_pieces_give_the_records_of_the_whole_file(folder, monkeypatch, name):
    monkeypatch.setattr(coco_schema, "_PIECE_BYTES", 200)
    edit(folder / name, lambda rows: rows[::2] + rows[1::2])
    data = (folder / name).read_bytes()
    assert len(list(coco_schema.cut_between_records(folder / name))) > 10
    whole, plain = coco._results(folder / name, data, "boxes"), coco.box_results(folder / name)
    assert (plain is None) == (name == "predictions.json")
    for cut in filter(None, [coco._results_in_pieces(folder / name, "boxes"), plain]):
        np.testing.assert_equal(vars(cut) | {"place": None}, vars(whole) | {"place": None})


@pytest.mark.parametrize(
    "odd",
    [{"image_id": 2**53 + 1}, {"image_id": 0.5}, {"image_id": "0"}, {"category_id": -1}, {"category_id": True}]
    + [{"bbox": [1] * size} for size in (3, 5)]
    + [{"score": None}, {"file_name": "a.jpg"}],
)
def test_only_plain_results_are_read_as_floats(tmp_path, odd):
    row = ROW | {"score": 1, "file_name": None, "note": [{}]}
    write(tmp_path / "results.json", [row, row])
    assert coco.box_results(tmp_path / "results.json").columns["boxes"].tolist() == [ROW["bbox"]] * 2
    write(tmp_path / "results.json", [row, row | odd])
    assert coco.box_results(tmp_path / "results.json") is None


def test_an_undeclared_category_is_refused(folder):
    edit(folder / "gt.json", lambda document: document | {"categories": [{"id": 0}]})
    with pytest.raises(ValueError, match=r"annotations\[0\]: expected a category_id from 'categories'"):
        read(folder / "gt.json")
