"""Time glmpy beside R glmnet and other peers, and print Markdown tables."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import closing
from pathlib import Path

from . import interfaces, outcomes, path, penalties, pooled, selection, shapes, streaming, tuning
from .peers import Peers
from .report import Report, machine
from .sweep import races as sweep
from .sweep.data import BEMTPL, entries
from .sweep.rule import HALVES
from .workloads import DEFAULT, GROUPED, LARGE

SECTIONS = {
    "path": [*DEFAULT, *LARGE],
    "tuning": [*DEFAULT, *LARGE],
    "interfaces": [*interfaces.jobs(with_peer=False)],
    "selection": [*GROUPED, *selection.TOOLS, *selection.EXPORTS],
    "penalties": [*penalties.JOBS],
    "pooled": [*pooled.MODELS],
    "shapes": [*shapes.FAMILIES],
    "outcomes": [*outcomes.FAMILIES],
    "streaming": [*streaming.MODELS],
    "sweep": [*entries(), BEMTPL],
}
ON_REQUEST = ("streaming", "sweep")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"{', '.join(SECTIONS)} (default: all but the last two)")
    add("--only", nargs="+", default=[], metavar="NAME", help="run just these workloads or jobs")
    add("--large", action="store_true", help=f"also run {' and '.join(LARGE)}")
    add("--half", choices=HALVES, help="run just this half of the sweep")
    add("--bemtpl", type=Path, metavar="FILE", help=f"add {BEMTPL}, in Parquet, to the sweep")
    add("--no-peers", action="store_true", help="time glmpy alone")
    add("--limit", type=float, metavar="S", help="seconds for a peer's run (60; 1800 if large)")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    args.sections = args.sections or [name for name in SECTIONS if name not in ON_REQUEST]
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    names = dict.fromkeys(name for section in args.sections for name in SECTIONS[section])
    if unknown := set(args.only) - set(names):
        parser.error(f"no job {', '.join(unknown)}; choose from {', '.join(names)}")
    if BEMTPL in args.only and not args.bemtpl:
        parser.error(f"{BEMTPL} needs --bemtpl FILE")
    args.large = args.large or bool(set(args.only) & set(LARGE))
    return args


def main() -> int:
    args = parse()
    report = Report(args.only)
    names = [*DEFAULT, *LARGE] if args.large else [*DEFAULT]
    limit = args.limit or (1800 if args.large else 60)
    halves = [args.half] if args.half else HALVES
    with closing(Peers(limit, wanted=not args.no_peers)) as peers:
        facts = machine() | peers.versions
        print("# Benchmarks\n", *(f"- {key}: {value}" for key, value in facts.items()), sep="\n")
        sections = {
            "path": lambda: path.run(report, peers, names),
            "tuning": lambda: tuning.run(report, peers, names),
            "interfaces": lambda: interfaces.run(report, bool(peers.among("scikit-learn"))),
            "selection": lambda: selection.run(report, peers),
            "penalties": lambda: penalties.run(report, not args.no_peers),
            "pooled": lambda: pooled.run(report, None if args.no_peers else limit),
            "shapes": lambda: shapes.run(report, None if args.no_peers else limit),
            "outcomes": lambda: outcomes.run(report, None if args.no_peers else limit),
            "streaming": lambda: streaming.run(report),
            "sweep": lambda: sweep.run(report, peers, halves, args.bemtpl),
        }
        try:
            for section in args.sections:
                sections[section]()
        finally:
            if args.json:
                results = {"machine": facts, "tables": report.tables}
                args.json.write_text(json.dumps(results, indent=1))
    return int(any(table["failures"] for table in report.tables))


if __name__ == "__main__":
    sys.exit(main())
