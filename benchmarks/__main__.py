"""Race the installed peers, check that the numbers agree, and print time and peak memory as Markdown tables."""

import argparse
import warnings
from importlib import import_module
from pathlib import Path

from tabulate import tabulate

from .against_peers import WORKLOADS

SUITES = ("against_peers", "protocols", "analyses", "from_files", "interfaces", "coco_evaluator", "limits", "ranks")


def _cell(value):
    if not isinstance(value, float):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=[*SUITES, "all"], default=SUITES[0])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, help="of against_peers; by default all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--voc2007", type=Path, help="a folder with gt_voc.json and results/, for real detections")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in SUITES if args.suite == "all" else [args.suite]:
        suite = import_module(f"benchmarks.{name}")
        rows = [{key: _cell(value) for key, value in row.items()} for row in suite.run(args)]
        print(f"{suite.__doc__}\n\n{tabulate(rows, 'keys', 'github', disable_numparse=True)}\n", flush=True)


if __name__ == "__main__":
    main()
