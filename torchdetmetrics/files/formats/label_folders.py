"""Finds the label files in a folder and its sub-folders: those of one split, without lists and notes."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ..class_names import LIST_FILES
from ..disk import files_under, image_name, read_text
from ..image_sizes import images_beside
from ..spelling import option
from ..text_content import holds_labels
from .notes import skipped

SPLIT = re.compile(
    r"(?:.*[-_ ])?(?P<kind>trainval|train|val|test)(?:id|idation|ing)?"
    r"(?:[-_ ]?(?:dev|challenge|set|split|data|labels?|images?))?[-_ ]?\d*",
    re.IGNORECASE,
)
_HELD_OUT = re.compile(r"eval|^dev|h[oe]ld.?out|unseen|unlabel", re.IGNORECASE)
ALL_SPLITS = "all"
_NOTES = ("readme", "license", "licence", "notes", "requirements")


@dataclass(kw_only=True)
class Labeled:
    """Images and their label files.

    Attributes:
        path: What was read, for messages.
        images: The name of the image of each of the ``files``, and then those of the images without a file.
        is_listed: Whether a list names each file, so that none may turn out to be a note.
        pictures: The folder of the images, or their files.
        is_complete: Whether ``images`` are all the images, background too.
    """

    path: Path
    files: list[Path]
    images: list[str]
    is_listed: bool = False
    pictures: Path | list[Path] | None = None
    is_complete: bool = False
    notes: list[str] = field(default_factory=list)


def label_files(path: Path) -> list[Path]:
    """Return the text files under a folder but for lists and notes, or the one file that ``path`` is."""
    return sort_out(path)[0]


def sort_out(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the label files, and the other text files: those named like a list or a note that hold no labels."""
    if not path.is_dir():
        return [path], []
    files = files_under(path, ".txt")
    others = dict.fromkeys(filter(is_prose, files))
    return [file for file in files if file not in others], list(others)


def in_folder(path: Path, split: str | None) -> Labeled:
    """Return the label files of a folder, or one file. Splits are never merged, so it takes one or raises."""
    files, others = sort_out(path)
    if not path.is_dir():
        return Labeled(path=path, files=files, images=[path.stem], is_listed=True)
    by_split: dict[str, list[Path]] = {}
    for file in files:
        by_split.setdefault(next(filter(SPLIT.fullmatch, file.parts[len(path.parts) : -1]), ""), []).append(file)
    root, notes, splits = path, skipped(others), [name for name in by_split if name]
    if splits and split != ALL_SPLITS and (split in splits or not _is_a_class(by_split, path)):
        chosen = split_among(split, splits) if split else splits[0] if len(by_split) == 1 else None
        if chosen is None:
            found = ", ".join([*splits[:8], *(["labels outside them"] if "" in by_split else [])])
            raise ValueError(
                f"{path}: expected the files of {f'the split {split!r}' if split else 'one split'}, found {found}. "
                f"Choose one, as with {option('split', split_among('val', splits) or splits[0])}, or name its folder. "
                f"If they are no splits, {option('split', ALL_SPLITS)} reads them together."
            )
        notes.append(f"only the split {chosen}" + (f", of {len(splits)}" if len(splits) > 1 else ""))
        if outside := by_split.get(""):
            notes += skipped(outside)
        files = by_split[chosen]
        tops = {file.parts[: file.parts.index(chosen, len(path.parts)) + 1] for file in files}
        root = Path(*tops.pop()) if len(tops) == 1 else path
        root = root / "labels" if all(file.parts[len(root.parts)] == "labels" for file in files) else root
    images = [f"/{image_name(file, root)}".replace("/labels/", "/")[1:] for file in files]
    pictures = None if root == path else images_beside(root)
    return Labeled(path=root, files=files, images=images, pictures=pictures, notes=notes)


def _is_a_class(by_split: dict[str, list[Path]], path: Path) -> bool:
    """Return whether the only folder that is named like a split is the vehicle, among those of other classes."""
    name, *more = (name for name in by_split if name)
    if more or not name.lower().endswith("train"):
        return False
    depth = by_split[name][0].parts.index(name, len(path.parts))
    siblings = {file.parts[depth] for file in by_split.get("", ()) if len(file.parts) > depth + 1}
    return len(siblings) > 1 and not any(map(_HELD_OUT.search, siblings))


def split_among(split: str, names: Collection[str]) -> str | None:
    """Return the name that is ``split``, or else the only one that spells it otherwise, as "valid" does "val"."""
    if split in names:
        return split
    wanted = "val" if split.lower() in ("valid", "validation") else split.lower()
    kinds = {name: match["kind"].lower() for name in names if (match := SPLIT.fullmatch(name))}
    alike = [name for name, kind in kinds.items() if wanted in (kind, name.lower())]
    return alike[0] if len(alike) == 1 else None


def is_prose(file: Path) -> bool:
    """Return whether a file is named like a list or a note, and holds no labels."""
    name = file.name.lower()
    if not name.endswith(".txt"):
        return file.stem.lower() in ("classes", "labels", *_NOTES)
    if name not in LIST_FILES and not name.startswith(_NOTES) and not SPLIT.fullmatch(name[:-4]):
        return False
    try:
        text = read_text(file, "text")
    except ValueError:  # A note may be in any encoding. Labels must not be lost for theirs.
        return name in LIST_FILES or name.startswith(_NOTES)
    return not holds_labels(text) if text.strip() else name in LIST_FILES or name.partition(".")[0] in _NOTES
