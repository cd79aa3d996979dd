"""The ``torchdetmetrics`` command. Torch is imported only once there is work, so that ``--help`` answers at once."""

from __future__ import annotations

import io
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

from .registries import FORMATS, GEOMETRIES, PROTOCOLS, STATISTICS, Registry
from .segments.command import panoptic

_PATH = click.Path(path_type=Path)
_FLAGS = {"iou_thresholds": "--iou", "max_detections": "--max-detections", "score_threshold": "--score"}
_FLAGS |= {"iou_type": "--iou-type", "class_agnostic": "--class-agnostic"}


class _Registered(click.Choice[str]):
    """A choice among the names that a registry has when the command runs."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self.case_sensitive = registry, True

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self._registry)


def _numbers(kind: type) -> Callable[[click.Context, click.Parameter, str | None], list[Any] | None]:
    """Return a callback that parses numbers with commas between them."""

    def parse(context: click.Context, parameter: click.Parameter, text: str | None) -> list[Any] | None:
        try:
            return None if text is None else [kind(part) for part in text.split(",")]
        except ValueError:
            raise click.BadParameter(f"expected {kind.__name__}s with commas between them, found {text!r}.") from None

    return parse


def _size(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    """Parse ``WIDTHxHEIGHT``, or one number for both, into height and width."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", text)):
        raise click.BadParameter(f"expected WIDTHxHEIGHT such as 640x480, found {text!r}.")
    return int(match[2] or match[1]), int(match[1])


def _statistics(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    """Parse names of statistics, with commas between them or each with a flag of its own."""
    names = (name.strip() for text in texts for name in text.split(","))
    return tuple(_Registered(STATISTICS).convert(name, parameter, context) for name in names)


_option = click.option
_STATISTICS_HELP = "Further numbers, such as olrp, miss_rate, froc or mean_iou."
_FILE: dict[str, Any] = {"type": _PATH, "metavar": "FILE"}
_SHARE: dict[str, Any] = {"type": click.FloatRange(0, 1), "metavar": "SHARE"}
_REPORT = _option("--report", help="Also write a self-contained HTML report. With --images it has pictures.", **_FILE)
_ROW_TABLES = ("detections", "objects", "label_issues")  # each an option, and a method of Evaluation
_BESIDE: dict[str, Any] = {"metavar": "FILE", "show_default": "beside TRUTH"}
_SHARED = [
    _option("--iou-type", type=_Registered(GEOMETRIES), show_default="the protocol's", help="What to match."),
    _option("--protocol", type=_Registered(PROTOCOLS), show_default="the data set's own, else coco"),
    _option("--iou", metavar="T,...", callback=_numbers(float), help="IoU thresholds; for center, distances."),
    _option(
        "--score", type=float, show_default="the best F1", help="The score threshold for precision, recall and F1."
    ),
    _option("--min-recall", help="Take the threshold with the best F1 of those that reach this recall.", **_SHARE),
    _option("--min-precision", help="The same for precision.", **_SHARE),
    _option("--class-agnostic", is_flag=True, help="Ignore classes."),
    _option("--max-detections", metavar="N,...", callback=_numbers(int), help="Caps in place of the protocol's."),
    _option("--sigmas", metavar="S,...", callback=_numbers(float), show_default="COCO's 17", help="One per keypoint."),
    _option("--statistics", metavar="NAME,...", multiple=True, callback=_statistics, help=_STATISTICS_HELP),
    _option("--device", default="cpu", show_default=True, help="Such as cuda."),
    _option("--format", type=_Registered(FORMATS), show_default="recognized", help="The format of the predictions."),
    _option("--truth-format", type=_Registered(FORMATS), show_default="recognized", help="The same for TRUTH."),
    _option("--split", show_default="val", help="The split of a data.yaml, or of a folder of splits."),
    _option("--box-format", metavar="F", help="What a predicted box in JSON or CSV holds, such as xyxy or rel_cxcywh."),
    _option("--truth-box-format", metavar="F", help="The same for TRUTH."),
    _option("--names", type=_PATH, show_default="the nearest", help="A data.yaml or classes.txt."),
    _option("--prediction-names", type=_PATH, help="The model's own list of classes, if it has another order."),
    _option("--class-offset", type=int, help="Add this to the predictions' class ids as they are written."),
    _option("--image-size", metavar="WxH", callback=_size, help="The size of all images, for relative coordinates."),
    _option("--images", type=_PATH, help="A folder of the images, for their sizes and the report's pictures."),
    _option("--columns", help="For text files of boxes, such as 'class score x1 y1 x2 y2'."),
    _option("--truth-columns", help="The same for TRUTH, such as 'class x y w h'."),
    _option("--image-labels", help="Open Images' image-level labels, or none.", **_BESIDE),
    _option("--hierarchy", help="Open Images' tree of classes, or none.", **_BESIDE),
    _option("--class-descriptions", help="Open Images' class names, or none.", **_BESIDE),
    _option("--excluded", help="LUNA16's excluded findings, or none.", **_BESIDE),
    _option("--scans", help="LUNA16's list of all scans, or none.", **_BESIDE),
]


def _with_shared_options(command: Any) -> Any:
    for option in reversed(_SHARED):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="torchdetmetrics")
def cli() -> None:
    """Score saved detections: COCO JSON, YOLO, Pascal VOC, CSV, CVAT, LabelMe, text, and data sets' own files."""


cli.add_command(panoptic)


@cli.command("eval")
@click.argument("truth", type=_PATH)
@click.argument("predictions", type=_PATH)
@_with_shared_options
@_REPORT
@click.option("--csv", help="Also write the per-class table for a spreadsheet.", **_FILE)
@click.option("--detections", help="Also write each detection from the score threshold up, with its match.", **_FILE)
@click.option("--objects", help="Also write each object, with its match.", **_FILE)
@click.option("--label-issues", help="Also write the likely label errors, the most likely first.", **_FILE)
@click.option("--metadata", help="A CSV file with a row for each image. Also print its groups.", **_FILE)
@click.option("--group-by", metavar="COLUMN", multiple=True, help="A column of --metadata, or of a table as TRUTH.")
@click.option("--json", "as_json", is_flag=True, help="Print only the keys of compute(), with null for undefined.")
def evaluate(
    truth: Path, predictions: Path, metadata: Path | None, group_by: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Print the summary and the per-class table of PREDICTIONS against TRUTH."""
    import msgspec

    from .analysis.table import Table
    from .files import read_groups
    from .files.spelling import as_command
    from .session.saved_files import CommandOptions, evaluations_of

    if group_by and metadata is None:
        if truth.suffix.lower() not in (".csv", ".tsv"):
            raise ValueError("--group-by names a column of --metadata, and there is none. Pass both.")
        metadata = truth
    outputs = {name: path for name in ("report", "csv", *_ROW_TABLES) if (path := options.pop(name)) is not None}
    _check_outputs(outputs, [truth, predictions, *filter(None, [metadata])])
    read = evaluations_of(truth, [predictions], CommandOptions(**options), _tell, bool(outputs.keys() - {"csv"}))
    (evaluation,), groups = read.evaluations, None
    if metadata is not None:
        with as_command():
            groups = evaluation.group_by(read_groups(metadata, read.files, group_by or None))
    values: dict[str, Any] = {key: value.item() for key, value in evaluation.summary().items()}
    if as_json:
        if groups is not None:
            values["groups"] = {
                str(name): {k: v.item() for k, v in own.summary().items()} for name, own in groups.items()
            }
        click.echo(msgspec.json.format(msgspec.json.encode(values)))
    else:  # What a protocol is known for, or the user has asked for, comes first.
        values = {key: values[key] for keys in read.further_keys for key in keys} | values
        click.echo(f"{Table({'metric': list(values), 'value': list(values.values())})}\n\n{evaluation}")
        if groups is not None:
            click.echo(f"\n{groups.intervals(read.compared_keys)}")
    for name, path in outputs.items():
        if name == "report":
            title = f"{predictions.absolute().name} against {truth.absolute().name}"
            evaluation.save_report(path, title, images=options["images"], file_names=read.file_names, groups=groups)
        else:
            (evaluation.table() if name == "csv" else read.with_file_names(getattr(evaluation, name)())).to_csv(path)


@cli.command("compare")
@click.argument("truth", type=_PATH)
@click.argument("predictions", type=_PATH, nargs=-1, required=True, metavar="A B ...")
@_with_shared_options
@_REPORT
@click.option("--resamples", type=click.IntRange(1), default=1000, show_default=True, help="Of the bootstrap.")
def compare_files(
    truth: Path, predictions: tuple[Path, ...], resamples: int, report: Path | None, **shared: Any
) -> None:
    """Print sets of predictions side by side, with paired intervals for their differences from the first."""
    from .evaluation.comparison import compare
    from .session.saved_files import CommandOptions, evaluations_of

    names = [path.name for path in predictions]
    if len(set(names)) < len(names):
        names = [
            str(path) if predictions.count(path) == 1 else f"{path} ({n})" for n, path in enumerate(predictions, 1)
        ]
    _check_outputs({} if report is None else {"report": report}, [truth, *predictions])
    read = evaluations_of(truth, list(predictions), CommandOptions(**shared), _tell, report is not None)
    comparison = compare(dict(zip(names, read.evaluations)), read.compared_keys, resamples=resamples)
    click.echo(comparison)
    if report is not None:
        title = f"{', '.join(names[1:])} against {names[0]}"
        comparison.save_report(report, title, images=shared["images"], file_names=read.file_names)


def _check_outputs(outputs: dict[str, Path], inputs: list[Path]) -> None:
    """Refuse, before any work, the files by option that cannot be written or that would overwrite something else."""
    from .exceptions import require

    if "report" in outputs:
        require("matplotlib", "plot", "The HTML report")
    written: dict[Path, str] = {}
    for name, path in outputs.items():
        flag = f"--{name.replace('_', '-')}"
        _raise_if_unwritable(flag, path, (".html", ".htm") if name == "report" else (".csv",), inputs)
        if (other := written.setdefault(path.resolve(), flag)) != flag:
            raise ValueError(f"{flag}: {path} is also the file of {other}. Choose another name.")


def _raise_if_unwritable(flag: str, path: Path, suffixes: tuple[str, ...], inputs: list[Path]) -> None:
    if not path.absolute().parent.is_dir() or path.is_dir():
        raise ValueError(f"{flag}: expected a file in a folder that exists, found {path}.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".pdf"):  # Their programs would not open it.
        raise ValueError(f"{flag}: expected a name such as {path.stem}{suffixes[0]}, found {path}, another format.")
    is_input = path.exists() and any(each.exists() and path.samefile(each) for each in inputs)
    if is_input or (path.exists() and path.suffix.lower() not in suffixes):
        what = "one of the inputs" if is_input else f"no {suffixes[0]} file"
        raise ValueError(f"{flag}: {path} exists and is {what}, so it is not overwritten. Choose another name.")


def _tell(description: str) -> None:
    from .analysis.table import printable

    click.echo("\n".join(map(printable, description.split("\n"))), err=True)


def _say(kind: str, message: object) -> None:
    """Print one line, in which the options of the metric are spelled as flags."""
    from .analysis.table import printable

    text = re.sub(
        r"(?<![\w/.'-])[a-z]+_[a-z]+(?![\w/'=]|\.\w)", lambda word: _FLAGS.get(word[0], word[0]), str(message)
    )
    click.echo(f"{kind}: {printable(' '.join(text.splitlines()))}", err=True)


def main() -> NoReturn:
    """Run the command. A failure is one line on standard error, with status 2 for wrong usage and otherwise 1."""
    warnings.showwarning = lambda message, *_, **__: _say("warning", message)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The console may lack the letters of a class name.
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
