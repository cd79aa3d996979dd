"""Sends this rank's matches to all others. A rank that fails sends its error instead, so that no other hangs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .all_gather import RankPayload, exchange
from .deduplication.samplers import Delivery
from .local_matches import MatchesByFrame
from .serialization import matches_from_stored, matches_to_stored


def gather_matches(
    match: Callable[[], MatchesByFrame], delivery: Delivery, signature: str, group: Any, device: torch.device
) -> tuple[MatchesByFrame, list[Delivery]]:
    """Return what ``match`` gives on all ranks, one rank after the other, and each rank's delivery."""
    failure = None
    try:
        payload = _packed(match(), {"signature": signature, "delivery": delivery})
    except Exception as error:
        payload, failure = RankPayload({}, {"error": str(error), "kind": type(error).__name__}), error

    payloads = exchange(payload, group, device)
    for sender, values in enumerate(each.values for each in payloads):
        if "error" in values:
            cause = failure if values == payload.values else None
            if values["kind"] == "ValueError":
                raise ValueError(f"On rank {sender}: {values['error']}") from cause
            raise RuntimeError(f"On rank {sender}: {values['kind']}: {values['error']}") from cause
    if len({each.values["signature"] for each in payloads}) > 1:
        raise ValueError("The ranks' metrics have different options. Construct the metric alike on every rank.")
    by_rank = [_unpacked(each) for each in payloads]
    return MatchesByFrame.concat(by_rank), [Delivery.from_json(each.values["delivery"]) for each in payloads]


def _packed(own: MatchesByFrame, values: dict[str, Any]) -> RankPayload:
    stored = [matches_to_stored(matches) for matches in (*own.padded, *own.original)]
    tensors = {f"{number}/{name}": tensor for number, (each, _) in enumerate(stored) for name, tensor in each.items()}
    return RankPayload(tensors, values | {"matches": [each for _, each in stored], "geometries": len(own.padded)})


def _unpacked(payload: RankPayload) -> MatchesByFrame:
    matches, geometries = [], payload.values["geometries"]
    for number, values in enumerate(payload.values["matches"]):
        prefix = f"{number}/"
        tensors = {name.removeprefix(prefix): each for name, each in payload.tensors.items() if name.startswith(prefix)}
        matches.append(matches_from_stored(tensors, values))
    return MatchesByFrame(padded=matches[:geometries], original=matches[geometries:])
