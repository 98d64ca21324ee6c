"""Results, and their Markdown tables, printed a row at a time."""

from __future__ import annotations

import platform
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from .timing import CORES

Table = dict[str, Any]


@dataclass(frozen=True)
class Timing:
    seconds: float | None = None
    kkt: float | None = None
    stopped: bool = False
    """True if `seconds` is the time limit, at which the run was stopped."""
    note: str = ""

    @property
    def rank(self) -> tuple[bool, float]:
        """Sorts the fastest finished run first."""
        return self.stopped, self.seconds or float("inf")

    def __str__(self) -> str:
        if self.seconds is None:
            return "failed"
        kkt = "" if self.kkt is None else f" ({self.kkt:.0e})"
        return f"{'> ' * self.stopped}{amount(self.seconds, 's')}{kkt}"


@dataclass(frozen=True)
class Race:
    """glmpy against the fastest of its peers."""

    name: str
    shape: str
    glmpy: Timing
    peers: dict[str, Timing]
    target: float
    gram: float | None = None
    """Seconds for one X.T @ X. Coming within 1.3x of it also meets the target."""

    @property
    def fastest(self) -> Timing | None:
        ran = [peer for peer in self.peers.values() if peer.seconds]
        return min(ran, key=lambda peer: peer.seconds or 0, default=None)

    @property
    def ratio(self) -> float | None:
        ours, theirs = self.glmpy.seconds, self.fastest and self.fastest.seconds
        return theirs / ours if ours and theirs else None

    @property
    def bounded(self) -> bool:
        """Whether `ratio` is only a lower bound, since the peer was stopped."""
        return bool(self.fastest and self.fastest.stopped)

    @property
    def met(self) -> bool | None:
        if self.glmpy.note:  # an unfinished path wins nothing
            return False
        if self.gram and self.glmpy.seconds and self.glmpy.seconds <= 1.3 * self.gram:
            return True
        return None if self.ratio is None else self.ratio >= self.target

    def cells(self, peers: Sequence[str]) -> list[str]:
        bound = "> " * self.bounded
        sides = {"glmpy": self.glmpy, **self.peers}
        notes = [f"{name}: {side.note}" for name, side in sides.items() if side.note]
        gram = [f"X.T @ X: {amount(self.gram, 's')}"] if self.gram else []
        times = [str(sides.get(name, "")) for name in ["glmpy", *peers]]
        ratio = "" if self.ratio is None else f"{bound}{self.ratio:.2f}x"
        verdict = [f"{self.target:g}x", VERDICTS[self.met], "; ".join(gram + notes)]
        return [self.name, self.shape, *times, ratio, *verdict]


@dataclass(frozen=True)
class Check:
    """One measurement of glmpy beside a baseline."""

    name: str
    value: float
    baseline: float | None = None
    against: str = ""
    target: str = ""
    ceiling: float | None = None
    """The largest value that meets the target."""
    unit: str = "s"

    @property
    def ratio(self) -> float | None:
        return self.value / self.baseline if self.baseline else None

    @property
    def met(self) -> bool | None:
        return None if self.ceiling is None else self.value <= self.ceiling

    def cells(self) -> list[str]:
        value, baseline = amount(self.value, self.unit), amount(self.baseline, self.unit)
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}"
        return [self.name, value, baseline, self.against, ratio, self.target, VERDICTS[self.met]]


VERDICTS = {True: "yes", False: "**no**", None: ""}


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "bytes":
        return f"{value / 1e6:,.0f} MB"
    if unit == "s":
        return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"
    return f"{value:g} {unit}"


def _print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(" ".join(c.replace("|", "/").split()) for c in cells), "|", flush=True)


@dataclass
class Report:
    only: Sequence[str] = ()
    """The names of the jobs to run; all of them if empty."""
    tables: list[Table] = field(default_factory=list)

    def _run(
        self, title: str, header: list[str], jobs: Mapping[str, Callable[[], Iterable[Any]]]
    ) -> Iterator[Any]:
        """The rows of the chosen jobs. A job that raises is recorded, and the others go on."""
        table: Table = {"title": title, "rows": [], "failures": {}}
        self.tables.append(table)
        print(f"\n## {title}\n")
        _print_row(header)
        _print_row(["---"] * len(header))
        for name, job in jobs.items():
            try:
                for row in job():
                    table["rows"].append(asdict(row) | {"ratio": row.ratio, "met": row.met})
                    yield row
            except Exception as error:
                table["failures"][name] = message = f"{type(error).__name__}: {error}"
                _print_row([name, f"**failed**: {message}", *[""] * (len(header) - 2)])

    def _chosen(self, jobs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: job for name, job in jobs.items() if not self.only or name in self.only}

    def races(
        self,
        title: str,
        peers: Sequence[str],
        jobs: Mapping[str, Callable[[], Iterable[Race]]],
        mean_target: float,
    ) -> None:
        if not (jobs := self._chosen(jobs)):
            return
        header = ["workload", "shape", "glmpy", *peers, "speed-up", "target", "met", "notes"]
        rows = []
        for race in self._run(title, header, jobs):
            _print_row(race.cells(peers))
            rows.append(race)
        print("\nIn brackets: the worst KKT residual on the path, over lambda_max.")
        if ratios := [race.ratio for race in rows if race.ratio]:
            table, mean = self.tables[-1], geometric_mean(ratios)
            worst = min(rows, key=lambda race: race.ratio or float("inf"))
            bounded = any(race.bounded for race in rows)
            table |= {"geometric_mean": mean, "mean_target": mean_target, "lower_bound": bounded}
            table |= {"worst": worst.ratio, "worst_name": worst.name, "worst_target": worst.target}
            print(
                f"Geometric mean of {len(ratios)} speed-ups: **{'> ' * bounded}{mean:.2f}x** "
                f"(target {mean_target:g}x, met: {VERDICTS[mean >= mean_target]}). "
                f"Worst: **{'> ' * worst.bounded}{worst.ratio:.2f}x** on {worst.name} "
                f"(target {worst.target:g}x). "
                f"Rows that meet their target: {sum(bool(r.met) for r in rows)} of {len(rows)}. "
                f"Workloads that failed: {len(table['failures'])}."
            )

    def checks(self, title: str, jobs: Mapping[str, Callable[[], Iterable[Check]]]) -> None:
        if jobs := self._chosen(jobs):
            header = ["job", "glmpy", "baseline", "which is", "glmpy / baseline", "target", "met"]
            for check in self._run(title, header, jobs):
                _print_row(check.cells())


def machine() -> dict[str, str]:
    """The hardware, and the versions on glmpy's side."""
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    facts = {
        "hardware": f"{CORES} cores of {models[0] if models else platform.machine()}",
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
    }
    for package in ("glmpy", "numpy", "scipy", "polars"):
        try:
            facts[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            facts[package] = "from the checkout"
    return facts
