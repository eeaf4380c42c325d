"""What the figures were measured on."""

import json
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil

from bench.contenders import HOME, Contender


def file_system(directory: Path) -> str:
    mounts = [m for m in psutil.disk_partitions(all=True) if directory.is_relative_to(m.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype


def describe(data: Path) -> dict[str, Any]:
    commit = subprocess.run(
        ["git", "describe", "--always", "--dirty"], cwd=HOME, capture_output=True, text=True
    )
    return {
        "processor": _processor(),
        "cores": psutil.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "load_before": psutil.getloadavg()[0],
        "file_system": file_system(data),
        "system": platform.platform(),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "commit": commit.stdout.strip(),
    }


def stolen_share(before: Any) -> float:
    """Of the CPU time wanted since these `psutil.cpu_times`, what a hypervisor gave to others."""
    spent = {
        name: now - getattr(before, name) for name, now in psutil.cpu_times()._asdict().items()
    }
    stolen = spent.get("steal", 0)
    return stolen and stolen / (stolen + spent["user"] + spent["system"])


def versions(contender: Contender) -> dict[str, str]:
    pip = [sys.executable, "-m", "pip", "--python", contender.python]
    listed = subprocess.check_output([*pip, "list", "--format=json", "--disable-pip-version-check"])
    return {package["name"]: package["version"] for package in json.loads(listed)}


def _processor() -> str:
    if sys.platform == "linux":
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
