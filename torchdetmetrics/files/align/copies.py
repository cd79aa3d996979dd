"""Leaves out sub-folders that hold copies of the label files above them, such as ``labels/old``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...exceptions import warn
from ..image_names import path_parts
from ..records import Records, preview


def without_copies(records: Records, others: Iterable[object]) -> Records:
    """Return the records without each sub-folder in which at least half of the files repeat a name at the top.

    A folder stays if it occurs in ``others``, the names of the pictures and of the other side's images.
    """
    if not records.images_are_stems:
        return records
    top, repeats = {name for name in records.images if "/" not in name}, defaultdict(list)
    for name in records.images if top else ():
        if "/" in name:
            repeats[name.partition("/")[0]].append(name.rpartition("/")[2] in top)
    copies = {folder for folder, flags in repeats.items() if 2 * sum(flags) >= len(flags)}
    if copies:
        named = {folder for name in others for folder in path_parts(name)[:-1]}
        copies = {folder for folder in copies if path_parts(folder)[0] not in named}
    if not copies:
        return records
    warn(
        f"{records.path}: the files in {preview(sorted(copies))} repeat the names of those above them, and are skipped "
        "as copies. If they are for other images, put those above into a sub-folder too, on both sides."
    )
    kept = np.array(["/" not in name or name.partition("/")[0] not in copies for name in records.images])
    return replace(records.of_images(kept), notes=[*records.notes, f"skipped the copies in {preview(sorted(copies))}"])
