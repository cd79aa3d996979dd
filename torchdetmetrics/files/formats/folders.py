"""Chooses the annotation files in a folder, and says which were left out."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ..disk import files_in, files_under
from ..records import preview
from ..spelling import option
from .base import Format, ReadOptions
from .label_folders import ALL_SPLITS, SPLIT, is_prose, split_among
from .notes import skipped


def candidates(path: Path, *suffixes: str) -> list[Path]:
    """Return the files by which a format recognizes a path. Text labels in a folder go before its sub-folders."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in suffixes else []
    if own := files_in(path, *suffixes):
        return own
    return files_under(path, *suffixes) if all(map(is_prose, files_in(path, ".txt"))) else []


def other_splits(names: Iterable[str], split: str | None, path: Path) -> set[str]:
    """Return those parts of a data set that are not the ``split``. Raise rather than score several splits as one."""
    names = set(names)
    splits = {name for name in names if SPLIT.fullmatch(name)}
    if split is not None and (chosen := split_among(split, names)):
        return names - {chosen}
    if split != ALL_SPLITS and (len(splits) > 1 or (splits and split is not None)):
        raise ValueError(
            f"{path}: expected {'one split' if split is None else f'the split {split!r}'}, found "
            f"{preview(sorted(splits))}. Choose one, such as {option('split', max(splits))}. "
            f"If they are no splits, {option('split', ALL_SPLITS)} reads them together."
        )
    return set()


def part_of_split(path: Path, options: ReadOptions) -> Path | None:
    """Return the JSON file or table, or else the folder, of the split to read, in a folder that has one for each."""
    folder = Format().locate(path)
    entries = [each for each in sorted(folder.iterdir()) if not each.name.startswith(".")] if folder.is_dir() else []
    files = [each for each in entries if each.suffix.lower() in (".json", ".csv", ".tsv")]
    # COCO has several files for each split.
    task = "person_keypoints_" if options.shape_kind == "keypoints" else "instances_"
    files = [file for file in files if file.name.startswith(task)] or files
    for parts in ({file.stem: file for file in files}, {sub.name: sub for sub in entries if sub.is_dir()}):
        if options.split and (chosen := split_among(options.split, parts)):
            return parts[chosen]
        if splits := [name for name in parts if SPLIT.fullmatch(name)]:
            raise ValueError(
                f"{folder}: expected {f'the split {options.split!r} once' if options.split else 'one split'}, found "
                f"{preview(splits)}. Choose one, as with {option('split', split_among('val', splits) or splits[0])}, "
                "or name its file."
            )
    return None


def files_of_split(path: Path, suffix: str, split: str | None) -> tuple[list[Path], list[str]]:
    """Return the file that ``path`` is, or those of one split under it, and notes."""
    if not path.is_dir():
        return [path], []
    files, depth = files_under(path, suffix), len(path.parts)
    others = other_splits((file.parts[depth] for file in files), split, path)
    return [file for file in files if file.parts[depth] not in others], skipped(sorted(others))
