"""Names the formats that are recognized but not read, each with an export that works."""

from __future__ import annotations

import re
from itertools import islice
from pathlib import Path

from .formats.crowdhuman import is_crowdhuman
from .peek import start_of

_COCO = "Export it as COCO JSON."
_CSV = "Save it as CSV, as pandas' to_csv() does."
_ARRAYS = "Load it and pass the boxes to update(), or save them with write_coco_results()."
_BY_SUFFIX = {
    ".tfrecord .tfrecords .record": ("a TFRecord file", "Export the data set as COCO JSON or Pascal VOC."),
    ".xlsx .xlsm .xls .ods .numbers": ("a spreadsheet", "Save the sheet as CSV UTF-8."),
    ".parquet": ("a Parquet table", _CSV),
    ".arrow .feather": ("an Arrow table", _CSV),
    ".pkl .pickle": ("a pickle", _ARRAYS),
    ".pt .pth .ckpt .safetensors": ("a PyTorch file", _ARRAYS),
    ".npy .npz": ("a NumPy file", _ARRAYS),
    ".h5 .hdf5": ("an HDF5 file", _ARRAYS),
    ".mat": ("a MATLAB file", "Save its boxes as CSV."),
    ".cache": ("Ultralytics' cache of labels", "Name the folder of labels itself."),
    ".zip .tar .tgz .gz .bz2 .xz .7z .rar .zst": ("an archive", "Unpack it, and name the file or folder in it."),
    ".jsonl .ndjson": ("JSON Lines (NDJSON)", "Export it as COCO JSON, or save one row for each box as CSV."),
    ".manifest": ("a SageMaker manifest", "Convert it to COCO JSON."),
    ".geojson .shp .gpkg": ("a map layer", "Save its boxes as CSV, in the pixels of their images."),
}
_SUFFIXES = {suffix: entry for suffixes, entry in _BY_SUFFIX.items() for suffix in suffixes.split()}
# The first character, and keys that all occur near the start.
_JSON = [
    ("[{", ("from_name", "to_name"), "Label Studio's JSON", _COCO),
    ("[", ("original_width", "rectanglelabels|polygonlabels"), "Label Studio's JSON-MIN", _COCO),
    ("{", ("_via_settings|_via_img_metadata|shape_attributes",), "VGG Image Annotator's JSON (VIA)", _COCO),
    ("[", ("image|imagefilename", "annotations?", "coordinates"), "CreateML's JSON", _COCO),
    ("{", ("objects", "classTitle|geometryType"), "Supervisely's JSON", _COCO),
    ("{", ("classes", "title", "shape", "color"), "Supervisely's JSON", _COCO),
    ("{", ("dm_format_version",), "Datumaro's JSON", _COCO),
    ("{", ("categories", "label", "labels", "parent"), "Datumaro's JSON", _COCO),
    ("[{", ("data_row|DataRow ID",), "Labelbox's JSON", "Convert it to COCO JSON."),
    ("[{", ("labels|objects", "category", "box2d"), "BDD100K's JSON (Scalabel)", "Convert it to COCO JSON."),
    ("{", ("asset", "regions"), "VoTT's JSON", "Export it as Pascal VOC or CSV."),
    ("{", ("samples", "filepath"), "FiftyOne's JSON", _COCO),
    ("{", ("type", "features", "geometry"), "GeoJSON", "Save its boxes as CSV, in the pixels of their images."),
]
_XML = [
    (r"<pt>\s*<x>", "the XML of LabelMe's web tool", "Export it as Pascal VOC or COCO JSON."),
    (r"<dataset>[\s\S]*<image\s+file=", "dlib's XML (imglab)", "Export it as Pascal VOC or COCO JSON."),
]
_FILES_SEEN = 1000


def name_unread(path: Path) -> str | None:
    """Return the whole message for a path in a format that is not read, or ``None`` if it is not known to be one.

    A folder is judged by the files directly in it, and only if none of them may be in a format that is read.
    """
    found = None
    for file in islice(path.iterdir(), _FILES_SEEN) if path.is_dir() else [path]:
        if file != path and (file.name.lower().startswith((".", "readme")) or file.suffix.lower() == ".cache"):
            continue
        if own := _kind(file):
            found = found or f"{file}: expected a format that is read, found {own[0]}. {own[1]}"
        elif file.is_dir() or file.suffix.lower() in (".txt", ".json", ".xml", ".csv", ".tsv", ".yaml", ".yml"):
            return None
    return found


def _kind(file: Path) -> tuple[str, str] | None:
    suffix = file.suffix.lower()
    if file.is_dir() or (suffix in (".json", ".jsonl", ".ndjson") and is_crowdhuman(file)):
        return None
    if suffix == ".xml":
        start = start_of(file)
        return next(((name, fix) for pattern, name, fix in _XML if re.search(pattern, start)), None)
    if suffix == ".json":
        return _kind_of_json(start_of(file, 8192).lstrip())
    return _SUFFIXES.get(re.sub(r"-\d+-of-\d+$", "", suffix))  # TFRecord's shards are numbered.


def _kind_of_json(start: str) -> tuple[str, str] | None:
    keys = set(re.findall(r'"([\w ]{1,40})"\s*:', start))
    if re.match(r"\{.*\}[ \t\r]*\n\s*\{", start):
        return _SUFFIXES[".jsonl"]
    if keys & {"images", "category_id", "imagePath", "shapes"}:  # Converters leave a tool's keys in these formats.
        return None
    for first, wanted, name, fix in _JSON:
        if start[:1] in first and all(any(re.fullmatch(each, key) for key in keys) for each in wanted):
            return name, fix
    return None
