"""Print a Markdown table of our times against the peers that are installed.

Both sides get the same rows. Each makes one untimed call and then repeats it for a second; the table
has the median. Peers are found through three environment variables:

  SURVEYBLEND_RSCRIPT      Rscript, with survey, glmnet, StatMatch and nonprobsvy
  SURVEYBLEND_PEER_PYTHON  a Python with bambi, PyMC, pyABC, svy and balance
  SURVEYBLEND_NISB_DIR     the folder of the pattern-mixture authors' R scripts
"""

import argparse
import importlib
import pkgutil
import sys
import traceback

from . import __path__ as folder
from .cases import Row

HARNESS = {"__main__", "cases", "measure", "peers", "workloads"}


def main() -> int:
    groups = [module.name for module in pkgutil.iter_modules(folder) if module.name not in HARNESS]
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"groups to run (default: all): {', '.join(groups)}")
    parser.add_argument("-k", default="", metavar="TEXT", help="only jobs whose name contains TEXT")
    parser.add_argument("--no-peers", action="store_true", help="time our side only")
    args = parser.parse_args()
    if unknown := sorted(set(args.names) - set(groups)):
        parser.error(f"no group named {', '.join(unknown)}; choose from {', '.join(groups)}")

    print("| Job | Peer | Peer's time | Ours | Ratio | Target | Result |\n|---|---|--:|--:|--:|--:|---|")
    failures = 0
    for name in args.names or groups:
        for case in importlib.import_module(f"{__package__}.{name}").CASES:
            if args.k.lower() not in case.job.lower():
                continue
            try:
                for row in case.rows(with_peers=not args.no_peers):
                    print("|", " | ".join(row), "|", flush=True)
            except Exception:
                traceback.print_exc()
                print("|", " | ".join(Row(case.job, result="failed")), "|", flush=True)
                failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
