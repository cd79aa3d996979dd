"""Where a precision casts the batch, the callback scores the original targets and the model sees the cast ones."""

import lightning.pytorch as pl
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors

from tests.support.lightning_replay import module, trainer
from torchdetmetrics import DetectionMetrics, DetectionWarning, MeanAveragePrecision
from torchdetmetrics.lightning import DetectionMetricsCallback

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec)")
# Both half precisions move these edges, bfloat16 rounds the first two boxes alike, and it makes class 301 into 300.
BOXES = torch.tensor([[2501.0, 0, 2507, 6], [2502.5, 0, 2508.5, 6], [3001, 3001, 3008, 3008]])
LABELS = torch.tensor([301.0, 301, 7])


def images(rows):
    return [{"boxes": BOXES[row], "labels": LABELS[row]} for row in rows]


def validate(batch, step, precision="bf16-true", transfer=None, callbacks=None, **options):
    model = module(pl, lambda self, batch: step(batch))
    if transfer:
        model.on_after_batch_transfer = lambda batch, dataloader_idx: transfer(batch)
    runner = trainer(pl, callbacks or [DetectionMetricsCallback()], precision=precision, **options)
    logged = runner.validate(model, DataLoader([batch], batch_size=None, collate_fn=lambda b: b), verbose=False)[0]
    assert "convert_input" not in vars(runner.precision_plugin)
    return logged


@pytest.mark.parametrize(
    ("precision", "seen"), [("bf16-true", torch.bfloat16), ("16-true", torch.float16), ("bf16-mixed", torch.float32)]
)
def test_the_model_sees_the_cast_batch_and_every_callback_the_original(precision, seen):
    def step(batch):
        assert batch[0].dtype == batch[1][0]["boxes"].dtype == seen
        return images([[0], [1, 2]])

    callbacks = [DetectionMetricsCallback(), DetectionMetricsCallback(prefix="other_")]
    logged = validate((torch.rand(2, 3, 8, 8), images([[0], [1, 2]])), step, precision, callbacks=callbacks)
    assert logged["val_map"] == logged["val_other_map"] == 1


def test_deepspeed_casts_under_a_mixed_precision_too():
    plugin = pl.plugins.DeepSpeedPrecision("bf16-mixed")
    assert validate((None, images([[0, 2]])), lambda _: images([[0, 2]]), None, plugins=[plugin])["val_map"] == 1


@pytest.mark.parametrize("change", [torch.clone, torch.Tensor.float, lambda rows: rows.flip(0), lambda rows: rows[:1]])
def test_targets_that_the_step_has_copied_reordered_or_filtered(change):
    def step(batch):
        expected = {"boxes": change(BOXES[1:]), "labels": change(LABELS[1:])}
        return {"preds": [expected], "targets": [{"boxes": change(batch["b"][0]), "labels": change(batch["l"][0])}]}

    assert validate({"b": BOXES[None, 1:], "l": LABELS[None, 1:]}, step)["val_map"] == 1


def test_targets_that_only_the_step_got_rounded():
    """FSDP casts the arguments of the step, and leaves the batch alone."""

    def step(batch):
        return {"preds": images([[1, 2]]), "targets": [{k: v.bfloat16() for k, v in batch[1][0].items()}]}

    assert validate((None, images([[1, 2]])), step, "bf16-mixed")["val_map"] == 1


def test_a_padded_dict_and_the_format_of_tv_tensors():
    assert (
        validate((None, {"boxes": BOXES[None], "labels": LABELS[None]}), lambda _: images([[0, 1, 2]]))["val_map"] == 1
    )
    boxes = tv_tensors.BoundingBoxes([[3001.0, 3001, 7, 7]], format="XYWH", canvas_size=(4000, 4000))
    assert validate((None, [{"boxes": boxes, "labels": [7]}]), lambda _: images([[2]]))["val_map"] == 1


@pytest.mark.parametrize("in_place", [False, True])
def test_what_a_transfer_hook_has_changed_stays_changed(in_place):
    def halve(batch):
        target = batch[1][0]
        target["boxes"] = target["boxes"].div_(2) if in_place else target["boxes"] / 2
        return batch

    box = torch.tensor([[101.3, 0, 201.3, 100]])
    preds = [{"boxes": box.bfloat16() / 2, "labels": [7]}, *images([[2]])]
    with pytest.warns(DetectionWarning, match="already rounded"):
        logged = validate((None, [{"boxes": box, "labels": [7]}, *images([[2]])]), lambda _: preds, transfer=halve)
    assert logged["val_map"] == 1


@pytest.mark.parametrize("kind", [DetectionMetrics, MeanAveragePrecision])
def test_a_metric_by_itself_says_that_its_targets_are_rounded(kind):
    metric, exact = kind(), images([[0]])
    metric.update(exact, exact)
    metric.update(exact, [exact[0] | {"boxes": BOXES[:1].half()}])
    with pytest.warns(DetectionWarning, match="already rounded.*NumPy"):
        metric.compute()
    arrays = [{key: value.numpy() for key, value in exact[0].items()}]
    metric.reset()
    validate((None, arrays), lambda batch: metric.update(exact, batch[1]) or exact)
    assert metric.compute()["map"] == 1


def test_an_exception_leaves_the_plugin_as_it_was():
    runner = trainer(pl, [DetectionMetricsCallback()], precision="bf16-true")
    with pytest.raises(ZeroDivisionError):
        runner.validate(module(pl, lambda *_: 1 / 0), DataLoader([0.0]))
    assert "convert_input" not in vars(runner.precision_plugin)


def test_boxes_that_are_some_columns_of_a_table():
    def step(batch):
        return {"preds": images([[1, 2]]), "targets": [{"boxes": batch[:, 1:].float(), "labels": [301, 7]}]}

    assert validate(torch.cat([LABELS[1:, None], BOXES[1:]], 1), step)["val_map"] == 1


def test_only_targets_that_were_computed_from_rounded_ones_draw_a_warning():
    def scaled(batch):
        return {"preds": images([[2]]), "targets": [{"boxes": batch[1][0]["boxes"].float() * 1.001, "labels": [7]}]}

    with pytest.warns(DetectionWarning, match="already rounded"):
        validate((None, images([[2]])), scaled)
    for batch in (torch.rand(3, 8, 8), images([[2]])):
        assert validate(batch, lambda _: {"preds": images([[2]]), "targets": images([[2]])})["val_map"] == 1
