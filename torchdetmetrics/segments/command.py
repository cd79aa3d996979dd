"""The ``panoptic`` subcommand. Torch is imported only once there is work."""

from __future__ import annotations

from pathlib import Path

import click

_PATH = click.Path(path_type=Path)


@click.command("panoptic")
@click.argument("truth", type=_PATH)
@click.argument("predictions", type=_PATH)
@click.option("--truth-folder", type=_PATH, show_default="TRUTH without .json", help="The truth's PNG files.")
@click.option("--prediction-folder", type=_PATH, show_default="likewise", help="The predictions' PNG files.")
@click.option("--device", default="cpu", show_default=True, help="Such as cuda.")
@click.option("--json", "as_json", is_flag=True, help="Print only the summary, with null for undefined.")
def panoptic(
    truth: Path,
    predictions: Path,
    truth_folder: Path | None,
    prediction_folder: Path | None,
    device: str,
    as_json: bool,
) -> None:
    """Print the panoptic quality of PREDICTIONS against TRUTH, both in COCO's panoptic format."""
    import msgspec

    from ..analysis.table import Table
    from .coco_files import quality_of_files

    quality, names = quality_of_files(truth, predictions, truth_folder, prediction_folder, device)
    values = quality.summary()
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(values)))
    else:
        click.echo(f"{Table({'metric': list(values), 'value': list(values.values())})}\n\n{quality.table(names)}")
