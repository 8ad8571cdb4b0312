"""A run folder's files: their names, and writes that hold up under a crash."""

import os
import threading
from pathlib import Path

from rollcast.errors import UsageError

FORMAT_VERSION = 2  # of everything that a run stores; every earlier version can still be read
CONFIG = "config.yaml"
CODE = "code"
EXPERIENCE = "experience.ckpt"
METRICS = "metrics.jsonl"
SUMMARY = "summary.json"


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this rollcast reads up to {FORMAT_VERSION}. Upgrade it."
        )


def config_of(run: Path) -> Path:
    if not (run / CONFIG).is_file():
        raise UsageError(f"{run} is not a run folder: it has no {CONFIG}.")
    return run / CONFIG


def check_unused(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} already exists, and a run is never overwritten. Choose another --out.")


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    """A reader sees the old file or the whole new one, even after a power cut."""
    partial = path.with_name(f".{path.name}.{threading.get_ident()}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
