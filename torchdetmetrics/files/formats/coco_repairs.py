"""Makes typed records of entries that do not fit COCO's layout, but that have one reading all the same."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from ..records import Place

FIRST_NEGATIVE_ID = 1 << 30  # Class numbers begin at 0, so category -1 gets this one, -2 the next, and so on.
_UNFIT = (msgspec.ValidationError, ValueError, OverflowError)
_EXPECTED = {
    "bbox": "4 numbers",
    "segmentation": "polygons or one RLE",
    "keypoints": "one flat list of numbers",
    "poly": "8 numbers",
    "score": "a number",
    "area": "a number",
    "iscrowd": "0 or 1",
    "neg_category_ids": "a list of whole numbers",
    "not_exhaustive_category_ids": "a list of whole numbers",
}


def _as_text(value: Any) -> str:
    if not isinstance(value, (str, int, float)) or (isinstance(value, float) and math.isnan(value)):
        raise ValueError
    return str(value)


def _as_category(value: Any) -> int | str:
    negative = isinstance(value, (int, float)) and -FIRST_NEGATIVE_ID < value < 0 and value == int(value)
    return FIRST_NEGATIVE_ID - 1 - int(value) if negative else _as_text(value)


def _as_flag(value: Any) -> bool:
    if isinstance(value, str) and (word := value.strip().lower()) in ("yes", "no", ""):
        return word == "yes"
    if math.isnan(number := msgspec.convert(value, float, strict=False)):
        raise ValueError
    return number != 0


def _as_segmentation(value: Any, layout: Any) -> Any:
    """Return one polygon that lacks the list around it, or one RLE that has one, as they should be."""
    wrapped = isinstance(value, (list, tuple)) and len(value) == 1 and isinstance(value[0], dict)
    return msgspec.convert(value[0] if wrapped else [value], layout, strict=False)


def repaired(
    entries: Sequence[Any], struct: type[msgspec.Struct], needed: Collection[str], place: Place, notes: list[str]
) -> list[Any]:
    """Return the entries as records of type ``struct``.

    A value that cannot be read is an error in a field that is required or ``needed``. In any other it counts as absent,
    and ``notes`` gets a line on that.
    """
    for row, entry in enumerate(entries):
        if not isinstance(entry, dict):
            raise ValueError(f"{place(row)}: expected keys and values in braces, found {entry!r:.60}.")
    columns = []
    for field in msgspec.structs.fields(struct):
        default = None if field.required else field.default
        column = [entry.get(field.name, default) for entry in entries]
        try:
            column = msgspec.convert(column, list[field.type], strict=False)  # type: ignore[name-defined]
        except _UNFIT:
            unfit = _repair(column, field.type, _repair_for(field, struct))
            if unfit and (field.required or field.name in needed):
                expected, found = _EXPECTED.get(field.name, "a number or text"), column[unfit[0]]
                found = "none" if found is None else f"{found!r:.60}"
                raise ValueError(f"{place(unfit[0])}: expected {expected} as {field.name!r}, found {found}.") from None
            for row in unfit:
                column[row] = default
            if unfit:
                notes.append(f"passed over odd values of {field.name!r}")
        columns.append(column)
    return list(map(struct, *columns))


def _repair_for(field: msgspec.structs.FieldInfo, struct: type[msgspec.Struct]) -> Callable[[Any], Any] | None:
    if field.name == "category_id" or (field.name == "id" and "supercategory" in struct.__struct_fields__):
        return _as_category
    if field.name in ("iscrowd", "ignore", "difficult"):
        return _as_flag
    if field.name == "segmentation":
        return lambda value: _as_segmentation(value, field.type)
    return _as_text if field.name in ("id", "image_id") else None


def _repair(column: list[Any], layout: Any, repair: Callable[[Any], Any] | None) -> list[int]:
    """Convert or repair each value in place, and return the rows where neither works."""
    unfit = []
    for row, value in enumerate(column):
        with suppress(*_UNFIT):
            column[row] = msgspec.convert(value, layout, strict=False)
            continue
        if repair:
            with suppress(*_UNFIT):
                column[row] = repair(value)
                continue
        unfit.append(row)
    return unfit
