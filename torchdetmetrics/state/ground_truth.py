"""The targets of a whole data set, which are looked up by image id in place of those of each batch."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..exceptions import BadRow
from ..inputs.image_ids import preds_and_ids
from ..inputs.parse import InputSpec, paired, read_side
from ..inputs.prepare import integer_labels
from ..masks.rle import counts_of
from ..ops.devices import upload
from ..ops.indexing import nonzero_rows, take
from ..structures.instances import Batch, Instances


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """It stays on the host. Only the objects of the images that are scored go to the device.

    Attributes:
        targets: The checked columns that the metric reads, of all images, with their ids.
        category_ids: The category id of each predicted label, if the labels are not the ids themselves.
    """

    targets: Instances
    category_ids: Mapping[int, int] | None = None

    def read(self, given_preds: Any, given_targets: Any, input_spec: InputSpec) -> Batch:
        """Return the arguments of ``update()`` as a batch whose targets are only ids, until :meth:`attach`.

        Ids on the host are checked now. Those on a device are not, since that would be a host sync.
        """
        given_preds, runs = preds_and_ids(given_preds, given_targets)
        runs = [run.tolist() if isinstance(run, Tensor) and run.is_cpu else run for run in runs]
        for run in runs:
            if isinstance(run, list):
                self.targets.positions_of(run)
        preds = read_side("preds", given_preds, input_spec)
        nothing = {"labels": torch.empty(0, dtype=torch.int64, device=preds.device)}
        return paired(preds, Instances(nothing, [0] * sum(map(len, runs)), image_ids=runs), input_spec)

    def attach(self, batch: Batch) -> Batch:
        """Return a batch from :meth:`read` with its images' targets, and with category ids as labels."""
        targets = self.targets[self.targets.positions_of(batch.targets.host_ids().tolist())]
        return Batch(preds=self._with_category_ids(batch.preds), targets=targets.to(batch.device))

    @cached_property
    def signature(self) -> int:
        """Return a number that is equal for equal images, classes and shapes."""
        checksum = zlib.crc32(repr((self.targets.host_ids().tolist(), self.targets.counts, self.category_ids)).encode())
        for _, column in sorted(self.targets.columns.items()):
            checksum = zlib.crc32(column.numpy().tobytes(), checksum)
        for mask in chain.from_iterable(self.targets.masks or ()):
            checksum = zlib.crc32(counts_of(mask), checksum)
        return checksum

    def _with_category_ids(self, preds: Instances) -> Instances:
        if self.category_ids is None or not preds.row_count:
            return preds
        known, ids = upload(np.array(sorted({-1: -1, **self.category_ids}.items())).T, preds.device, np.int64)
        labels = integer_labels(preds, "preds")
        place = torch.searchsorted(known, labels).clamp_(max=len(known) - 1)
        if len(bad := nonzero_rows(take(known, place) != labels)):
            problem = (
                f"expected an index into the {len(self.category_ids)} category_ids, found {int(labels[bad[0]])}. "
                "If the labels are the ground truth's category ids already, leave category_ids out."
            )
            raise BadRow("preds", int(bad[0]), "labels", problem)
        return preds.with_columns(labels=take(ids, place))
