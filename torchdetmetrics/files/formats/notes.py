"""Words the notes that several formats add to the summary of what was read."""

from __future__ import annotations

from collections.abc import Collection
from itertools import islice
from pathlib import Path


def skipped(left_out: Collection[str | Path]) -> list[str]:
    """Return the note about files, or other named things, that were left out, if any were."""
    names = [each.name if isinstance(each, Path) else each for each in islice(left_out, 3)]
    more = f" and {len(left_out) - 3:,} more" if len(left_out) > 3 else ""
    return [f"skipped {', '.join(names)}{more}"] if names else []
