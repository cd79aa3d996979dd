"""Finds the images and label files of a split that ``data.yaml`` or a list of images describes, as YOLO does."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from ..class_names import YAML_SUFFIXES, load_yaml
from ..disk import files_under, image_name, read_text
from ..image_names import IMAGE_SUFFIXES
from ..records import nfc
from ..spelling import option
from ..text_content import lists_images
from .label_folders import Labeled, sort_out, split_among
from .notes import skipped

Images = dict[Path, tuple[Path | None, Path | None]]  # by path without the extension: the picture and the label file
_NO_SPLITS = {"path", "names", "nc", "download", "kpt_shape", "kpt_names", "kpt_oks_sigmas", "flip_idx", "channels"}


def is_data_set(path: Path) -> bool:
    """Return whether a path is a YAML file, or a text file of the paths of images."""
    suffix = path.suffix.lower()
    return path.is_file() and (suffix in YAML_SUFFIXES or (suffix == ".txt" and lists_images(read_text(path, "text"))))


def in_data_set(path: Path, split: str | None) -> Labeled:
    """Return the images of a split, ``val`` by default, or of a list. A ``download`` key is never acted on."""
    images: Images = {}
    notes: list[str] = []
    only_lists = True
    if path.suffix.lower() not in YAML_SUFFIXES:
        images = _listed(path, [])
    else:
        document = load_yaml(path)
        splits = [key for key, value in document.items() if key not in _NO_SPLITS and _entries(value)]
        if (key := split_among(split or "val", splits)) is None:
            fix = f" Choose one, as with {option('split', splits[0])}." if splits else ""
            raise ValueError(
                f"{path}: expected a data set with the split {split or 'val'!r}, "
                f"found {', '.join(splits) or 'no split':.200}.{fix}"
            )
        root = _root(path, document.get("path"))
        for entry in _entries(document[key]):
            if (place := next(filter(_is_there, _places(entry, [root])), None)) is None:
                raise ValueError(
                    f"{path}: expected the images or labels of {key!r} at {entry!r:.200} in {root}, found nothing "
                    "there. Correct that or 'path', or name the folder of the labels."
                )
            notes.append(f"split {key} from {place}")
            only_lists &= place.is_file()
            images |= _listed(place, [root]) if place.is_file() else _under(place, notes)
    if not any(labels for _, labels in images.values()):
        raise ValueError(
            f"{path}: expected .txt label files beside the images, or in a 'labels' folder in place of 'images'; "
            f"found none for its {len(images):,} images."
        )
    pictures = [picture for picture, _ in images.values() if picture]
    if lacking := len(images) - len(pictures):
        notes.append(f"no picture for {lacking:,} of {len(images):,} images")
    top = len(Path(os.path.commonpath({image.parent for image in images})).parts)
    in_order = sorted(images, key=lambda image: images[image][1] is None)
    return Labeled(
        path=path,
        files=[labels for _, labels in images.values() if labels],
        images=["/".join(image.parts[top:]) for image in in_order],
        is_listed=True,
        pictures=pictures,
        is_complete=only_lists or not lacking,
        notes=notes,
    )


def _entries(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, str) and each not in ("", "~", "null")]


def _root(file: Path, declared: object) -> Path:
    """Return where a data set lies. Ultralytics takes ``path`` from the working folder or its ``datasets``."""
    folder = file.absolute().parent
    bases = (folder, folder / "datasets", folder.parent / "datasets", Path.cwd(), Path.cwd() / "datasets")
    roots = (base / entry.replace("\\", "/") for entry in _entries(declared) for base in bases)
    return next(filter(os.path.isdir, roots), folder)


def _places(entry: str, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield what a path may mean: as it is written, and then without its first folders.

    That finds Roboflow's ``../valid/images``, and the absolute paths of a data set that has been moved.
    """
    parts = PurePosixPath(entry.replace("\\", "/")).parts
    for start in range(max(len(parts), 1)):
        if start and parts[start:] == ("images",) and parts[start - 1] != "..":
            return  # The folder that names the split is not to be dropped.
        yield from (Path(os.path.normpath(root.joinpath(*parts[start:]))) for root in roots)


def _labels_for(folder: Path) -> Path:
    """Return the folder with ``labels`` for its last ``images`` if there is one, and else the folder itself."""
    parts = folder.parts
    at = max((n for n, part in enumerate(parts) if part.lower() in ("images", "jpegimages")), default=0)
    twins = (Path(*parts[:at], name, *parts[at + 1 :]) for name in ("labels", "Labels") if at)
    return next(filter(os.path.isdir, twins), folder)


def _is_there(place: Path) -> bool:
    return os.path.exists(place) or _labels_for(place) != place


def _under(folder: Path, notes: list[str]) -> Images:
    """Return the pictures under a folder, and the images that have only labels."""
    root = _labels_for(folder)
    files, others = sort_out(root)
    notes += skipped(others)
    labels = {nfc(image_name(file, root)): file for file in files}
    images: Images = {}
    for picture in files_under(folder, *IMAGE_SUFFIXES):
        name = nfc(image_name(picture, folder))
        images[folder / name] = picture, labels.get(name) or labels.get(name + picture.suffix)
    taken = {file for _, file in images.values()}
    return images | {folder / name: (None, file) for name, file in labels.items() if file not in taken}


def _listed(file: Path, roots: Sequence[Path]) -> Images:
    """Return the images of a list. Each folder in it is the first that holds one of its pictures or label files."""
    by_folder: dict[str, list[str]] = {}
    for line in read_text(file, "text").splitlines():
        folder, _, name = line.strip().strip('"').replace("\\", "/").rpartition("/")
        if name and not line.startswith("#"):
            by_folder.setdefault(folder, []).append(name)
    here = file.absolute().parent
    images: Images = {}
    for folder, names in by_folder.items():
        for place in filter(_is_there, _places(folder, [here, *roots, here.parent, Path.cwd()])):
            labels = _labels_for(place)
            found = {
                place / stem: (_file(place, name), _file(labels, f"{stem}.txt") or _file(labels, f"{name}.txt"))
                for name, stem in zip(names, (os.path.splitext(name)[0] for name in names))
            }
            if any(map(any, found.values())):
                images |= found
                break
        else:
            raise ValueError(
                f"{file}: expected pictures or label files for its paths, found none in {folder or '.'!r:.200}, as for "
                f"{names[0]!r:.80}. Write the paths from the folder of the list, or name the folder of the labels."
            )
    return images


def _file(folder: Path, name: str) -> Path | None:
    """Return a file if it is there. Its accents may be composed otherwise than in the list."""
    spellings = dict.fromkeys((name, nfc(name), unicodedata.normalize("NFD", name)))
    return next(filter(os.path.isfile, (folder / each for each in spellings)), None)
