"""The HTML reports as files: what they hold, where their pictures come from, and what they say when they lack some."""

import base64
import io
import json
import pickle
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from lxml import html
from PIL import ExifTags, Image

from tests.report.support import CLASSES, COLORS, LEFT, RIGHT, Page, harbor, picture, write_pictures
from tests.support.samples import A, found, random_boxes, random_poses, random_rotated, random_set, truth
from torchdetmetrics import DetectionWarning, compare, evaluate
from torchdetmetrics.cli import cli
from torchdetmetrics.report import contents, galleries
from torchdetmetrics.report.style import Picture

OPTIONS = {"class_names": CLASSES, "score_threshold": 0.5, "diagnostics": True}
MARKUP = """</script></title><img src=x onerror=alert(1)>"'{{7*7}}$\\oops{$"""


@pytest.fixture(autouse=True)
def without_curves(monkeypatch, request):
    """Drawing them takes most of a small report's time, so only the tests that ask for ``curves`` have them."""
    if "curves" not in request.fixturenames:
        monkeypatch.setattr(contents, "figures", lambda results: {})
        monkeypatch.setattr(Picture, "png", lambda self, dpi: b"")


@pytest.fixture
def curves():
    pass


@pytest.fixture(scope="module")
def evaluation():
    return evaluate(*harbor(), **OPTIONS)


@pytest.fixture
def report(tmp_path):
    def save(subject, *title, **options):
        subject.save_report(tmp_path / "report.html", *title, **options)
        return Page(tmp_path / "report.html")

    return save


def texts(page, path):
    return [" ".join(each.text_content().split()) for each in html.fromstring(page.source).xpath(path)]


def titles(page, section):
    return texts(page, f"//section[@id='{section}']//a[contains(@class, 'card')]/b")


def pictures(page):
    """The whole pictures, by their image's position."""
    stored = re.findall(r'<image id="p(\d+)"[^>]*base64,([^"]*)', page.source)
    return {int(image): Image.open(io.BytesIO(base64.b64decode(data))) for image, data in stored}


def assert_shows(page, images):
    shown = pictures(page)
    assert sorted(shown) == images
    for image, own in shown.items():
        assert own.getpixel((5, 5)) == pytest.approx([*COLORS.values()][image], abs=4)


def test_each_error_is_in_its_gallery_and_the_counts_add_up(evaluation, report):
    page = report(evaluation)
    expected = {"class": "gull 0.85", "localization": "boat 0.70", "duplicate": "boat 0.80", "background": "gull 0.97"}
    for kind, title in (expected | {"missed": "boat"}).items():
        assert titles(page, f"error-{kind}") == [f"1 {title}"]
    assert "4 true positives , 4 false positives and 3 missed objects" in page.words
    columns = [texts(page, f"//table[@id='kinds']//tr/td[{column}]") for column in (2, 3)]
    assert columns == [list("1101104"), list("1100013")]
    lost = sorted(evaluation.errors().ap_lost[kind] for kind in (*expected, "both", "missed"))[:-4:-1]
    assert texts(page, "//ol[@class='costs']//strong") == [f"+{each:.3f}" for each in lost if each > 0]
    assert len(titles(page, "labels")) == len(evaluation.label_issues()) > 0
    assert "Pass images=" in page.words


def test_a_crowded_image_neither_leads_the_worst_nor_fills_a_gallery(report):
    row = [[20 * n, 0, 20 * n + 10, 10] for n in range(60)]
    preds = [found(*((box, 0.99) for box in row))] + [found((LEFT, 0.6), (RIGHT, 0.6))] * 6
    page = report(evaluate(preds, [truth(*row[:40])] + [truth()] * 6, **OPTIONS))
    assert titles(page, "worst")[0::6] == ["1 2 wrong, 0 right", "7 20 wrong, 40 right"]
    ranks = [int(title.split()[0]) for title in titles(page, "error-background")]
    assert ranks[:12] == [1, 2, *range(21, 31)] and ranks[12:] == list(range(3, 13))


@pytest.mark.parametrize("name", ["{}.png", "{:012}.jpg", "COCO_val2014_{:012}.jpg"])
def test_a_folder_whose_files_are_named_by_id(evaluation, report, tmp_path, name):
    page = report(evaluation, images=write_pictures(tmp_path / "images", name))
    assert_shows(page, [0, 1, 2, 3])
    assert name.format(12) in page.text and not texts(page, "//p[contains(@class, 'note')]")


def test_a_folder_with_file_names(evaluation, report, tmp_path):
    names = {image_id: f"{image_id}-pier.png" for image_id in COLORS}
    assert_shows(report(evaluation, images=write_pictures(tmp_path, "{}-pier.png"), file_names=names), [0, 1, 2, 3])


def test_positions_are_not_taken_for_the_numbers_of_other_files(report, tmp_path):
    preds, targets = harbor()
    unnamed = evaluate(preds, [{key: own[key] for key in ("boxes", "labels")} for own in targets], **OPTIONS)
    for number, image_id in enumerate(COLORS, 1):
        picture(image_id).save(tmp_path / f"{number}.png")
    with pytest.raises(ValueError, match="by position from 0"):
        report(unnamed, images=tmp_path)
    assert_shows(report(unnamed, images=tmp_path, file_names={n: f"{n + 1}.png" for n in range(4)}), [0, 1, 2, 3])
    for number in range(4):
        (tmp_path / f"{number + 1}.png").rename(tmp_path / f"{number}.png")
    assert_shows(report(unnamed, images=tmp_path), [0, 1, 2, 3])


def test_files_that_count_from_one_less_than_the_ids_are_refused(evaluation, report, tmp_path):
    for image_id in COLORS:
        picture(image_id).save(tmp_path / f"frame_{image_id - 1:06}.png")
    with pytest.raises(ValueError, match=r"numbered by the image ids, such as \[11, 12, 13\].*file_names"):
        report(evaluation, images=tmp_path)
    assert_shows(
        report(evaluation, images=tmp_path, file_names={n: f"frame_{n - 1:06}.png" for n in COLORS}), [0, 1, 2, 3]
    )


def test_a_function_may_give_any_form_of_picture(evaluation, report, tmp_path):
    given = {
        11: write_pictures(tmp_path) / "000011.png",
        12: picture(12),
        13: np.array(picture(13)),
        14: torch.tensor(np.array(picture(14))).permute(2, 0, 1) / 255,
    }
    page = report(evaluation, images=given.get)
    assert_shows(page, [0, 1, 2, 3])
    assert "000011.png" in page.text


def test_a_missing_or_broken_image_leaves_a_placeholder(evaluation, report, tmp_path):
    folder = write_pictures(tmp_path / "images")
    (folder / "000012.png").unlink()
    (folder / "000013.png").write_bytes((folder / "000013.png").read_bytes()[:60])
    for images in (folder, lambda image_id: folder / f"{image_id:06}.png"):
        page = report(evaluation, images=images)
        assert_shows(page, [0, 3])
        assert texts(page, "//section[@id='error-class']//em") == ["image not found"]
        assert texts(page, "//section[@id='error-localization']//em") == ["image cannot be read"]
    with pytest.warns(DetectionWarning, match="shows no picture.*division by zero"):
        assert titles(report(evaluation, images=lambda image_id: 1 / 0), "error-class")


def test_pictures_are_upright_and_one_of_another_size_is_pointed_out(evaluation, report, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture(11).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.jpg", exif=exif)
    page = report(evaluation, images={11: tmp_path / "turned.jpg", 12: picture(12).resize((80, 60))}.get)
    assert pictures(page)[0].size == (160, 120) and not pictures(page)[0].getexif()
    assert "The boxes do not fit 1 picture" in page.words and "the picture is 80 by 60" in page.words


def test_a_tiff_is_turned_only_once(evaluation, report, tmp_path):
    exif, upright = Image.Exif(), picture(11)
    exif[ExifTags.Base.Orientation] = 3
    upright.paste("white", LEFT)
    upright.transpose(Image.Transpose.ROTATE_180).save(tmp_path / "turned.tif", exif=exif)
    shown = pictures(report(evaluation, images={11: tmp_path / "turned.tif"}.get))[0]
    assert shown.size == (160, 120) and min(shown.getpixel((30, 30))) > 240


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_black_on_a_transparent_picture_can_be_seen(evaluation, report, mode):
    drawing = Image.new(mode, (160, 120))
    drawing.paste("black", LEFT)
    shown = pictures(report(evaluation, images={11: drawing}.get))[0].convert("L")
    assert shown.getpixel((30, 30)) < 20 and shown.getpixel((100, 100)) > 180


@pytest.mark.parametrize(("dtype", "odd"), [(np.uint16, 65535), (np.float32, np.nan)])
def test_one_odd_pixel_does_not_hide_a_deep_picture(evaluation, report, dtype, odd):
    thermal = np.full((120, 160), 3000, dtype)
    thermal[10:50, 10:50], thermal[0, 0] = 3100, odd
    shown = pictures(report(evaluation, images={11: Image.fromarray(thermal)}.get))[0].convert("L")
    assert shown.getpixel((30, 30)) > 80 and shown.getpixel((100, 100)) < 5


def test_poses_beside_relative_boxes_are_drawn_in_pixels(report):
    pose = {"keypoints": [[[20 + n, 30 + n, 2] for n in range(17)]], "labels": [0], "area": [256], "image_id": 11}
    drawn = []
    for box_format, box in (("xyxy", [20, 30, 36, 46]), ("rel_xyxy", [0.125, 0.25, 0.225, 0.383])):
        missed = evaluate([{}], [pose | {"boxes": [box]}], iou_type="keypoints", box_format=box_format, **OPTIONS)
        drawn.append([value for name, value in report(missed, images=picture).attributes if name == "d"])
    assert drawn[0] and drawn[0] == drawn[1]


def test_pictures_keep_to_a_budget(report, monkeypatch):
    monkeypatch.setattr(galleries, "_MOST_IMAGES", 20)
    monkeypatch.setattr(galleries, "_PAGE_BYTES", 400_000)
    noise, asked = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8), []
    evaluation = evaluate(*random_boxes(0, images=100, ties=False), box_format="xywh", diagnostics=True)
    page = report(evaluation, images=lambda image_id: asked.append(image_id) or noise)
    assert len(asked) == len(set(asked)) == len(pictures(page)) == 20
    assert 200_000 < len(page.source) < 400_000


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"images": "nowhere"}, ValueError, "no folder nowhere"),
        ({"images": [1]}, TypeError, "a folder or a function"),
        ({"file_names": {"a": "a.png"}}, ValueError, r"ids such as \[11, 12, 13\]"),
        ({"groups": {11: "day"}}, TypeError, "group_by"),
    ],
)
def test_wrong_arguments(evaluation, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        evaluation.save_report(tmp_path / "report.html", **options)
    assert not list(tmp_path.iterdir())


def test_the_progress_bar(evaluation, report, capsys):
    report(evaluation)
    assert not capsys.readouterr().err
    report(evaluation, progress=True)
    assert "report:" in capsys.readouterr().err


def test_users_text_stays_text_and_nothing_is_loaded(report, curves):
    preds, targets = harbor()
    targets = [target | {"image_id": f"{n}{MARKUP}"} for n, target in enumerate(targets)]
    names = [f"{name}{MARKUP}" for name in CLASSES]
    first, second = (evaluate(own, targets, **OPTIONS | {"class_names": names}) for own in (preds, harbor(True)[0]))
    options = {"images": lambda _: picture(11), "file_names": {t["image_id"]: f"file{MARKUP}" for t in targets}}
    groups = first.group_by(lambda image_id: f"group{MARKUP}")
    comparison = compare({f"old{MARKUP}": first, f"new{MARKUP}": second}, resamples=5)
    script = (Path(contents.__file__).parent / "page/page.js").read_text("utf-8")
    pages = {"group": report(first, MARKUP, groups=groups, **options), "new": report(comparison, MARKUP, **options)}
    for own, page in pages.items():
        assert {MARKUP, f"file{MARKUP}", f"{own}{MARKUP}", names[0]} <= set(page.text)
        assert texts(page, "//title") == [MARKUP]
        assert [each.text for each in html.fromstring(page.source).iter("script")] == [script]
        assert not [name for name, _ in page.attributes if name.startswith("on") or name == "style"]
        assert all(link.startswith(("data:image/", "#")) for link in page.links)
        assert any(link.startswith("data:image/png;base64,iVBOR") for link in page.links)
        assert not re.search(r"url\(|@import|https?:", page.source) and "default-src 'none'" in page.source


@pytest.mark.parametrize("sides", [([], []), ([found()], [truth(A)]), ([found((A, 7))], [truth()])])
def test_a_report_of_next_to_nothing(sides, report, curves):
    assert "map" in report(evaluate(*sides, diagnostics=True)).text


@pytest.mark.parametrize("iou_type", ["segm", "keypoints", "rotated", "center"])
def test_other_geometries(iou_type, report):
    preds, targets, options = random_set(1, iou_type if iou_type == "segm" else "bbox", images=4)
    if iou_type == "keypoints":
        preds, targets = random_poses(1, images=4)
    if iou_type == "rotated":
        (preds, targets), options["box_format"] = random_rotated(1, images=4), "cxcywhr"
    evaluation = evaluate(preds, targets, **options | {"iou_type": iou_type, "diagnostics": True})
    page = report(evaluation, images=lambda _: Image.new("L", (256, 256)))
    point, totals = evaluation.best(), texts(page, "//table[@id='kinds']/tfoot//td")
    assert totals[1:3] == [str(point.false_positives), str(point.false_negatives)] and pictures(page)
    assert pictures(report(compare({"a": point, "b": evaluation.at(2)}, resamples=5), images=lambda _: picture(11)))


def test_a_report_says_what_it_lacks(report):
    plain = evaluate(*harbor())
    old = pickle.loads((Path(__file__).parents[1] / "stored/format_1/objects.pkl").read_bytes())
    old = old["boxes, diagnostics: bbox evaluation"]
    for evaluation, cause in ((plain, "Pass diagnostics=True"), (old, "stored in format 1 lacks the boxes")):
        for subject in (compare({"a": evaluation, "b": evaluation.at(0)}, resamples=5), evaluation):
            page = report(subject, images=picture)
            assert cause in page.words and not pictures(page)
        assert f"{evaluation.value('map'):.3f}" in page.text
        assert ("Confusion matrix" in page.text) == (evaluation is old)
        assert {link[1:] for link in page.links if link[0] == "#"} <= {v for k, v in page.attributes if k == "id"}


def test_what_a_second_model_fixed_and_broke(evaluation, report):
    comparison = compare({"old": evaluation, "new": evaluate(*harbor(better=True), **OPTIONS)}, resamples=5)
    rows = [(row["change"], row["image_id"], row["class"], row["index"]) for row in comparison.changes().to_dicts()]
    assert rows == [
        ("found", 12, "buoy", 0),
        ("found", 13, "boat", 0),
        ("lost", 11, "buoy", 1),
        ("false_positive_removed", 12, "gull", 0),
        ("false_positive_removed", 13, "boat", 0),
        ("false_positive_added", 11, "gull", 2),
    ]
    page = report(comparison, images=picture)
    assert texts(page, "//ol//strong") == ["2", "2", "1", "1"] and titles(page, "change0-lost") == ["1 buoy 0.90"]
    assert_shows(page, [0, 1, 2])
    with pytest.raises(ValueError, match=r"after the first, \['new'\]"):
        comparison.changes("old")


@pytest.mark.parametrize("seed", range(3))
def test_changes_account_for_the_differences_in_the_counts(seed):
    preds, targets = random_boxes(seed, images=30)
    moved = [pred | {"boxes": pred["boxes"] + torch.tensor([n % 3 * 4, 0, 0, 0])} for n, pred in enumerate(preds)]
    old, new = (evaluate(own, targets, box_format="xywh", diagnostics=True) for own in (preds, moved))
    old, new = old.at(0.4), new.at(0.3)
    counts = Counter(compare({"old": old, "new": new}, resamples=2).changes()["change"])
    assert len(counts) >= 3 and counts["found"] - counts["lost"] == new.true_positives - old.true_positives
    added = counts["false_positive_added"] - counts["false_positive_removed"]
    assert added == new.false_positives - old.false_positives
    assert not len(compare({"old": old, "same": old}, resamples=2).changes())


def test_resized_or_reordered_targets_are_no_change():
    def evaluated(scale, sized=True):
        preds, targets = ([own | {"boxes": own["boxes"] * scale} for own in side] for side in harbor())
        size = {"image_size": (120 * scale, 160 * scale)} if sized else {}
        return evaluate(preds, [target | size for target in targets], **OPTIONS)

    preds, targets = harbor()
    flipped = [own | {key: own[key].flip(0) for key in ("boxes", "labels")} for own in targets]
    for other in (evaluated(2), evaluate(preds, flipped, **OPTIONS)):
        assert not len(compare({"old": evaluated(1), "same": other}, resamples=2).changes())
    with pytest.raises(ValueError, match=r"7 of 7 elsewhere.*image_size"):
        compare({"old": evaluated(1), "same": evaluated(2, sized=False)}, resamples=2).changes()


def test_the_command(tmp_path, monkeypatch):
    def rows(samples):
        return [
            {"image_id": image_id, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            | ({"score": sample["scores"][n].item()} if "scores" in sample else {"id": 10 * image_id + n})
            for image_id, sample in zip(COLORS, samples)
            for n, ((x1, y1, x2, y2), label) in enumerate(zip(sample["boxes"].tolist(), sample["labels"].tolist()))
        ]

    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path / "images", "pier{}a.png")
    labels = {
        "images": [{"id": each, "file_name": f"pier{each}a.png", "width": 160, "height": 120} for each in COLORS],
        "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
        "annotations": rows(harbor()[1]),
    }
    for name, content in {"truth": labels, "old": rows(harbor()[0]), "new": rows(harbor(better=True)[0])}.items():
        Path(f"{name}.json").write_text(json.dumps(content))
    Path("sites.csv").write_text("image_id,site\n11,north\n12,north\n13,south\n14,south\n")
    commands = {
        "eval truth.json old.json --metadata sites.csv": ("south", [0, 1, 2, 3]),
        "compare truth.json old.json new.json --resamples 5": ("new.json against old.json", [0, 1, 2]),
    }
    for command, (text, shown) in commands.items():
        done = CliRunner().invoke(cli, f"{command} --score 0.5 --images images --report out.html")
        assert done.exit_code == 0, done.output
        page = Page(tmp_path / "out.html")
        assert {text, "pier12a.png"} <= set(page.text)
        assert_shows(page, shown)
