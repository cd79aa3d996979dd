"""The command. It imports nothing but the standard library before its clock has started."""

import sys
import time

from .. import gpu, options
from . import report, supervisor


def main():
    start = time.monotonic()
    parser = options.parser("python -m benchmarks.gpu", gpu.__doc__, "cuda")
    parser.add_argument("--seconds", type=float, default=465, help="after which no step is left running")
    args = parser.parse_args()
    try:
        from . import steps
    except ImportError as error:
        sys.exit(f"Nothing can run without torch and NumPy: {error}.")
    if problem := steps.device_problem(args.device):
        sys.exit(f"{problem} To try the command on a CPU, pass --device cpu --tiny.")
    outcomes = supervisor.run(steps.plan(args), start + args.seconds)
    print(report.text(outcomes, args, time.monotonic() - start))
    return int(any(outcome.status == "failed" for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
