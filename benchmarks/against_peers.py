"""Every update() and compute(), checks and F1 included, against the peers on the same tensors or files."""

import sys
from dataclasses import dataclass

from .measuring import OURS, peak, race, timed
from .races import RACES

_SLOW = 1500  # ms, above which a call is not repeated for its memory
_measured = {}  # by workload, for the suites that show the same runs


@dataclass(frozen=True)
class Result:
    times: dict[str, float]  # ms by evaluator
    peaks: dict[str, float]
    parts: dict[str, float]  # our ms in update() and in compute()
    failures: dict[str, str]
    images: int


def measure(entry, args, memory=True):
    """Run one race. A peer that raises is left out and named, and one that disagrees stops everything."""
    failures = {}

    def guarded(who, rival):
        try:
            return None if who in failures else rival()
        except Exception as error:
            failures[who] = f"{type(error).__name__}: {error}".splitlines()[0][:100]

    calls = {OURS: entry.ours} | {who: lambda pair=(who, rival): guarded(*pair) for who, rival in entry.rivals.items()}
    times, results = race(calls, args.runs)
    times = {who: time for who, time in times.items() if who not in failures}
    for who in times.keys() - {OURS}:
        entry.check(who, results[OURS], results[who])
    peaks = {who: peak(calls[who]) for who, time in times.items() if memory and (time < _SLOW or who == OURS)}
    parts = {"update()": entry.fill, "compute()": entry.fill().compute} if entry.fill else {}
    return Result(times, peaks, {name: timed(part, args.runs) for name, part in parts.items()}, failures, entry.images)


def results(args):
    """Yield the name and the result of each chosen workload whose packages and data are there."""
    for name in args.workloads or RACES:
        try:
            if name not in _measured:
                _measured[name] = measure(RACES[name](args), args)
            yield name, _measured[name]
        except (ImportError, FileNotFoundError) as error:
            print(f"Skipped {name}: {error}", file=sys.stderr)


def rows(name, result):
    for who, time in result.times.items():
        row = {"workload": name, "evaluator": who, "ms": time, "times ours": time / result.times[OURS]}
        yield row | {"peak MB": result.peaks.get(who)}
        if who == OURS and result.parts:
            yield {"workload": name, "evaluator": "of which compute()", "ms": result.parts["compute()"]}
    for who, failure in result.failures.items():
        yield {"workload": name, "evaluator": who, "failed": failure}


def run(args):
    return [row for each in results(args) for row in rows(*each)]
