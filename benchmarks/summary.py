"""Each raced workload against its fastest peer. A ratio above 1 means that we are faster."""

from .against_peers import results
from .measuring import OURS


def row(name, result):
    peers = {who: time for who, time in result.times.items() if who != OURS}
    cells = {"workload": name, "our ms": result.times[OURS], "fastest peer": min(peers, key=peers.get, default="none")}
    if peers:
        cells |= {"its ms": min(peers.values()), "ratio": min(peers.values()) / result.times[OURS]}
    failed = "; ".join(f"{who} ({failure})" for who, failure in result.failures.items())
    return cells | ({"failed": failed} if failed else {})


def run(args):
    return [row(*each) for each in results(args)]
