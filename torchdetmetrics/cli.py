"""The ``torchdetmetrics`` command. Torch is imported only once there is work, so that ``--help`` answers at once."""

from __future__ import annotations

import io
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

if TYPE_CHECKING:
    from .evaluation.evaluation import Evaluation

_PATH = click.Path(path_type=Path)
_IMAGES_A_STEP = 500


def _numbers(kind: type) -> Callable[[click.Context, click.Parameter, str | None], list[Any] | None]:
    def parse(context: click.Context, parameter: click.Parameter, text: str | None) -> list[Any] | None:
        try:
            return None if text is None else [kind(part) for part in text.split(",")]
        except ValueError:
            raise click.BadParameter(f"expected {kind.__name__}s with commas between them, found {text!r}.") from None

    return parse


def _size(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", text)):
        raise click.BadParameter(f"expected WIDTHxHEIGHT such as 640x480, found {text!r}.")
    return int(match[2] or match[1]), int(match[1])


_option = click.option
_KINDS = click.Choice(["bbox", "segm", "keypoints", "rotated", "center"])
_PROTOCOLS = click.Choice(["coco", "voc07", "voc12", "lvis", "ultralytics"])
_SHARED = [
    _option("--iou-type", type=_KINDS, default="bbox", help="What to match.  [default: bbox]"),
    _option("--protocol", type=_PROTOCOLS, help="[default: lvis for LVIS annotations, else coco]"),
    _option("--iou", metavar="T,...", callback=_numbers(float), help="IoU thresholds; for center, distances."),
    _option("--score", type=float, help="Where P, R and F1 are read.  [default: the best F1]"),
    _option("--class-agnostic", is_flag=True, help="Ignore classes."),
    _option("--max-detections", metavar="N,...", callback=_numbers(int), help="Caps in place of the protocol's."),
    _option("--sigmas", metavar="S,...", callback=_numbers(float), help="One a keypoint.  [default: COCO's 17]"),
    _option("--device", default="cpu", help="Such as cuda.  [default: cpu]"),
    _option("--names", type=_PATH, help="A data.yaml or classes.txt.  [default: the nearest]"),
    _option("--class-offset", type=int, help="Add this to the predictions' class ids as they are written."),
    _option("--image-size", metavar="WxH", callback=_size, help="The size of all images, for relative coordinates."),
    _option("--images", type=_PATH, help="A folder of the images, to take their sizes from."),
    _option("--columns", help="For text files of pixel boxes, such as 'class score x1 y1 x2 y2'."),
    _option("--truth-columns", help="The same for TRUTH, such as 'class x y w h'."),
]


def _with_shared_options(command: Any) -> Any:
    for option in reversed(_SHARED):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="torchdetmetrics")
def cli() -> None:
    """Score saved detections: COCO and LVIS JSON, YOLO text folders, Ultralytics' predictions.json, Pascal VOC."""


@cli.command("eval")
@click.argument("truth", type=_PATH)
@click.argument("predictions", type=_PATH)
@_with_shared_options
@click.option("--report", type=_PATH, metavar="FILE", help="Also write a self-contained HTML report.")
@click.option("--json", "as_json", is_flag=True, help="Print only the keys of compute(), with null for undefined.")
def evaluate(truth: Path, predictions: Path, report: Path | None, as_json: bool, **options: Any) -> None:
    """Print the summary and the per-class table of PREDICTIONS against TRUTH."""
    import msgspec

    from .analysis.table import Table
    from .exceptions import require

    if report is not None:
        require("matplotlib", "plot", "The HTML report")
        _refuse_report(report)
    (evaluation,) = _evaluations(truth, [predictions], diagnostics=report is not None, **options)
    values = {key: value.item() for key, value in evaluation.summary().items()}
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(values)))
    else:
        click.echo(f"{Table({'metric': list(values), 'value': list(values.values())})}\n\n{evaluation}")
    if report is not None:
        evaluation.save_report(report, f"{predictions.absolute().name} against {truth.absolute().name}")


@cli.command("compare")
@click.argument("truth", type=_PATH)
@click.argument("predictions", type=_PATH, nargs=-1, required=True, metavar="A B ...")
@_with_shared_options
@click.option("--resamples", type=click.IntRange(1), default=1000, help="Of the bootstrap.  [default: 1000]")
def compare_files(truth: Path, predictions: tuple[Path, ...], resamples: int, **options: Any) -> None:
    """Print sets of predictions side by side, with paired intervals for their differences from the first."""
    from .evaluation.comparison import compare

    names = [path.name for path in predictions]
    if len(set(names)) < len(names):
        names = [
            str(path) if predictions.count(path) == 1 else f"{path} ({n})" for n, path in enumerate(predictions, 1)
        ]
    click.echo(compare(dict(zip(names, _evaluations(truth, list(predictions), **options))), resamples=resamples))


def _refuse_report(report: Path) -> None:
    if not report.absolute().parent.is_dir() or report.is_dir():
        raise ValueError(f"--report: expected a file in a folder that exists, found {report}.")
    if report.exists() and report.suffix.lower() not in (".html", ".htm"):
        raise ValueError(
            f"--report: {report} exists and is no HTML file, so it is not overwritten. Choose another name."
        )


def _evaluations(
    truth: Path,
    predictions: list[Path],
    *,
    iou_type: Any,
    protocol: str | None,
    iou: list[float] | None,
    score: float | None,
    max_detections: list[int] | None,
    sigmas: list[float] | None,
    device: str,
    image_size: tuple[int, int] | None,
    images: Path | None,
    diagnostics: bool = False,
    **reading: Any,
) -> list[Evaluation]:
    import torch
    from tqdm import tqdm

    from .analysis.checks import checked_results
    from .config.settings import Settings
    from .evaluation.evaluation import Evaluation
    from .files import read
    from .geometry import Centers, Keypoints
    from .state.accumulator import Accumulator

    try:
        torch.zeros(1, device=device).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device: {device!r} cannot be used here ({str(error).splitlines()[0]:.160}).") from None
    if image_size and images:
        raise ValueError("Expected one of --image-size and --images, found both.")
    if sigmas and iou_type != "keypoints":
        raise ValueError(f"--sigmas are for --iou-type keypoints, found {iou_type}.")
    if iou_type == "center" and iou:
        iou_type, iou = Centers(iou), None
    iou_type = Keypoints(sigmas) if sigmas else iou_type
    options = {
        "iou_type": iou_type,
        "iou_thresholds": iou,
        "score_threshold": score,
        "max_detections": max_detections,
        "class_agnostic": reading["class_agnostic"],
        "diagnostics": diagnostics,
    }
    Settings(protocol=protocol or "coco", **options)  # refuse bad options before the files are read

    files = read(truth, *predictions, iou_type=iou_type, image_sizes=image_size or images, **reading)
    if protocol == "lvis" and not files.targets.class_lists:
        raise ValueError(f"{truth}: the lvis protocol needs each image's 'neg_category_ids', found none.")
    rules = files.protocol if protocol in (None, files.protocol.name) else protocol
    settings = Settings(protocol=rules, class_names=files.class_names, **options)
    # Only masks are worked on as they are added, so only they are added in steps that a bar can show.
    step = _IMAGES_A_STEP if iou_type == "segm" else max(len(files.targets), 1)
    evaluations = []
    for preds in files.predictions:
        accumulator = Accumulator(settings)
        with tqdm(desc="matching", total=len(preds), unit=" images", delay=1, leave=False, disable=None) as bar:
            for first in range(0, len(preds), step):
                sides = [side[first : first + step].to(device) for side in (preds, files.targets)]
                accumulator.add(*sides)
                bar.update(len(sides[0]))
            evaluations.append(Evaluation(checked_results(accumulator.matches(), settings)[0]))
    return evaluations


def _say(kind: str, message: object) -> None:
    from .analysis.table import printable

    click.echo(f"{kind}: {printable(' '.join(str(message).splitlines()))}", err=True)


def main() -> NoReturn:
    """Any failure ends in one line on standard error: status 2 for a wrong command line, and 1 otherwise."""
    warnings.showwarning = lambda message, *_, **__: _say("warning", message)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name must not end the run on a narrow console
    try:
        sys.exit(cli(prog_name="torchdetmetrics", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        _say("error", f"{error.format_message()} See --help.")
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    except Exception as error:
        expected = isinstance(error, (ValueError, OSError, ModuleNotFoundError))
        _say("error", error if expected else f"{type(error).__name__}: {error}")
        sys.exit(1)
