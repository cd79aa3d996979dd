"""Any number of ranks within one process. Only the exchange of parcels is replaced, so hundreds of cases are quick."""

import json
from unittest import mock

from torchdetmetrics.state import accumulator, gather
from torchdetmetrics.state.all_gather import RankPayload


class _Sent(BaseException):
    pass


def on_simulated_ranks(fill, world, finish=lambda metric: metric.evaluate()):
    """Return what ``finish`` gives on rank 0, where ``fill(rank)`` gives each rank's metric."""
    parcels = []

    def send(parcel, *_):
        parcels.append(RankPayload(parcel.tensors, json.loads(json.dumps(parcel.values))))
        raise _Sent

    with mock.patch.multiple(accumulator, world_size=lambda _: world, in_distributed_run=lambda: True):
        metrics = [fill(rank) for rank in range(world)]
        for metric in metrics:
            with mock.patch.object(gather, "exchange", send):
                try:
                    finish(metric)
                except _Sent:
                    continue
        with mock.patch.object(gather, "exchange", lambda *_: parcels):
            return finish(metrics[0])
