"""The memory that a process may use."""

import os
from types import SimpleNamespace

import psutil
import pytest

from glmpy.runtime import memory


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "700"}),
        ("0::/jobs/a", {"jobs/a/memory.max": "max", "jobs/memory.max": "700"}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "700"}),
        (
            "5:cpu:/other\n4:hugetlb,memory:/jobs/a",
            {
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/jobs/a/memory.limit_in_bytes": "700",
                "memory/other/memory.limit_in_bytes": "5",
            },
        ),
    ],
)
def test_the_limit_of_a_cgroup_is_found(tmp_path, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert min(memory._cgroup_limits(tmp_path)) == 700


def test_memory_is_found_without_sysconf_as_on_windows(monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=6000))
    assert memory.machine_memory.__wrapped__() == 3000
