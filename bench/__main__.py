"""The command line: `python -m bench run | warm | tune | list | tables | report`."""

import argparse
import re
import sys
from pathlib import Path

from bench import runner, tables
from bench.cases import CASES

_PEER_TIMEOUTS = {"cpu": 600.0, "cuda": 60.0}


def _build_parser() -> argparse.ArgumentParser:
    selection_options = argparse.ArgumentParser(add_help=False)
    selection_options.add_argument("--device", choices=list(CASES), required=True)
    selection_options.add_argument(
        "--only", default="", metavar="PATTERN", help="a regular expression to find in case names"
    )
    run_options = argparse.ArgumentParser(add_help=False, parents=[selection_options])
    run_options.add_argument("--no-peers", action="store_true", help="run iadgpu alone")
    run_options.add_argument(
        "--limit",
        type=float,
        metavar="SECONDS",
        help="stop a peer after this long on one case (CPU 600, GPU 60); loops get half of it",
    )

    parser = argparse.ArgumentParser(prog="python -m bench")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", parents=[run_options], help="time, check and record")
    run.add_argument("--output", type=Path, metavar="FILE", help="default: bench/results/")
    run.add_argument(
        "--budget",
        type=float,
        default=1.0,
        metavar="SECONDS",
        help="repeat a call until this much time is spent (default 1)",
    )
    commands.add_parser("warm", parents=[run_options], help="fill the compile caches in parallel")
    tune = commands.add_parser("tune", help="time candidates for the GPU's tuning table")
    tune.add_argument("--only", default="", metavar="PATTERN", help="select fields by name")
    tune.add_argument("--budget", type=float, default=0.05, metavar="SECONDS")
    commands.add_parser("list", parents=[selection_options], help="print the cases")
    commands.add_parser("tables", help="rewrite the tables of docs/performance.md")
    commands.add_parser("report", help="print every recorded measurement as Markdown")
    return parser


def main(argv: list[str] | None = None) -> int:
    parser = _build_parser()
    args = parser.parse_args(argv)
    if args.command == "tables":
        tables.PAGE.write_text(tables.render_page(), encoding="utf-8")
        return 0
    if args.command == "report":
        print(*map(tables.render_details, tables.read_reports()), sep="\n\n")
        return 0
    if args.command == "tune":
        from bench.tune import tune_fields

        tune_fields(args.only, args.budget)
        return 0

    try:
        cases = [case for case in CASES[args.device] if re.search(args.only, case.name)]
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    if not cases:
        parser.error(f"no {args.device} case matches {args.only!r}")
    if args.command == "list":
        for case in cases:
            print(f"{case.name:<32}{case.title}")
        return 0

    options = {"peers": not args.no_peers, "limit": args.limit or _PEER_TIMEOUTS[args.device]}
    if args.command == "warm":
        runner.warm_caches(cases, args.device, **options)
        return 0
    return (
        0 if runner.run_cases(cases, args.device, args.output, budget=args.budget, **options) else 1
    )


if __name__ == "__main__":
    sys.exit(main())
