"""Race the installed peers, check that the numbers agree, and print time and peak memory as Markdown tables."""

import sys
import time
import warnings
from importlib import import_module
from pathlib import Path

from . import options
from .races import RACES
from .tables import markdown

SUITES = ("summary", "against_peers", "protocols", "analyses", "from_files", "interfaces", "coco_evaluator")
SUITES += ("curve_protocols", "shape_protocols", "boundary", "panoptic", "limits", "cliffs", "ranks", "label_issues")


def main():
    parser = options.parser("python -m benchmarks", __doc__, "cpu")
    parser.add_argument("suite", nargs="?", choices=[*SUITES, "all"], default=SUITES[0])
    parser.add_argument("--workloads", nargs="+", choices=RACES, help="of summary and against_peers; by default all")
    parser.add_argument("--data", type=Path, help="of label_issues: the folder of public data sets")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in SUITES if args.suite == "all" else [args.suite]:
        suite, start = import_module(f"benchmarks.{name}"), time.monotonic()
        print(f"{suite.__doc__}\n\n{markdown(list(suite.run(args)))}\n", flush=True)
        print(f"{name} took {time.monotonic() - start:.0f} s.\n", file=sys.stderr)


if __name__ == "__main__":
    main()
