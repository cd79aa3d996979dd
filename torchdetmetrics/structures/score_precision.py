"""A threshold is compared with a score in the precision that the score came in.

The float32 score 0.7 lies just below the number 0.7, and would fall short of it once another image's float64 scores
had widened the column. So where dtypes are mixed, each detection carries a code for its own.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

PRECISIONS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def precision_code(dtype: torch.dtype) -> int:
    """Return the dtype's index in ``PRECISIONS``. Integer scores are compared as float64."""
    return PRECISIONS.index(dtype) if dtype in PRECISIONS else 0


def joined_precisions(scores: Sequence[Tensor], codes: Sequence[Tensor | None]) -> list[Tensor] | None:
    """Return each part's uint8 codes if the parts' scores need them once they are concatenated."""
    dtypes = {part.dtype for part in scores}
    if len(dtypes) > 1:
        dtypes = {part.dtype for part in scores if len(part)}
    if len(dtypes) <= 1 and all(own is None for own in codes):
        return None
    return [
        torch.full_like(part, precision_code(part.dtype), dtype=torch.uint8) if own is None else own
        for part, own in zip(scores, codes)
    ]
