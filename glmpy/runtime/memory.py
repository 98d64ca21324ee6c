"""How much memory this process may use."""

import functools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

NO_LIMIT = 2**62  # more than any count or size, and still safe to add to in 64 bits


@functools.cache
def machine_memory() -> int:
    """Half of the least of the physical memory and the limits on this process."""
    limits = [NO_LIMIT, _physical_memory(), *_cgroup_limits(Path("/"))]
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0) // 2


def _physical_memory() -> int:
    if not hasattr(os, "sysconf"):  # Windows
        import psutil

        return psutil.virtual_memory().total
    with suppress(ValueError, OSError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return NO_LIMIT


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Under cgroup v1 or v2, a limit may be on the process's own group or on any above it."""
    groups = {Path()}
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                group = Path(path.lstrip("/"))
                groups.update([group, *group.parents])
    for group in groups:
        for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((root / "sys/fs/cgroup" / file).read_text())
