"""Picks out the user's code that a cluster's nodes need."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pathspec

from rollcast.config.references import Reference, missing_file, split_file
from rollcast.config.settings import map_references, references_in
from rollcast.errors import UsageError
from rollcast.system.files import EXPERIENCE, METRICS

MAX_BYTES = 100 * 2**20  # Ray's limit for an upload
IGNORE_FILE = ".rayignore"
_NOT_CODE = ("pyvenv.cfg", "conda-meta", METRICS)  # mark a virtual environment or a run


def code_root(values: Mapping[str, Any]) -> Path | None:
    """The working folder, if it holds all the code that the settings name; else that code's own. None for no code."""
    cwd, files = Path.cwd().resolve(), []
    for reference in references_in(values):
        if file := split_file(reference)[0]:
            if not file.is_file():
                raise missing_file(file)
            files.append(file)
        elif isinstance(reference, str) and ":" in reference:
            package = reference.partition(":")[0].partition(".")[0]
            files.extend(path for path in (cwd / package, cwd / f"{package}.py") if package and path.exists())
    if not files:
        return None
    inside = all(file.is_relative_to(cwd) and not _left_out(cwd, file.parent) for file in files)
    return cwd if inside else Path(os.path.commonpath([file.parent for file in files]))


def relocate(values: Mapping[str, Any], root: Path | None, to: str = "") -> dict[str, Any]:
    """The settings, with files under `root` named as they are in a copy of it at `to`."""

    def move(reference: Reference) -> Reference:
        file, name = split_file(reference)
        return (
            f"{Path(to, file.relative_to(root))}:{name}" if file and root and file.is_relative_to(root) else reference
        )

    return map_references(values, move)


def copy_code(root: Path, to: Path) -> None:
    """Leaves out hidden files, runs, virtual environments, and what .rayignore lists."""
    sizes = {file: (root / file).stat().st_size for file in _files(root)}
    if sum(sizes.values()) > MAX_BYTES:
        totals: Counter[str] = Counter()
        for file, size in sizes.items():
            totals[file.parts[0]] += size
        name, size = totals.most_common(1)[0]
        raise UsageError(
            f"The code in {root} is {totals.total() / 2**20:.0f} MiB, over the limit of {MAX_BYTES // 2**20}. "
            f"The largest part is {name} ({size / 2**20:.0f} MiB): list what the env does not need in {IGNORE_FILE}."
        )
    to.mkdir(parents=True, exist_ok=True)
    for file in sizes:
        (to / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / file, to / file)


def add_files(files: Sequence[Path], to: Path) -> None:
    """Experience goes in the same upload as the code."""
    size = sum(each.stat().st_size for each in (*files, *to.rglob("*")) if each.is_file())
    if files and size > MAX_BYTES:
        raise UsageError(
            f"The experience and the code are {size / 2**20:.0f} MiB, over the limit of {MAX_BYTES // 2**20}. "
            "Copy the experience into the cluster's folder of runs, and give its name there."
        )
    for file in files:
        shutil.copy(file, to)


def _left_out(root: Path, folder: Path) -> bool:
    """Whether the folder is, or is inside, one under `root` that is hidden, a run, or a virtual environment."""
    below = [each for each in (folder, *folder.parents) if each.is_relative_to(root) and each != root]
    return any(each.name[0] == "." or (each / marker).exists() for each in below for marker in _NOT_CODE)


def _files(root: Path) -> Iterator[Path]:
    listed = root / IGNORE_FILE
    lines = listed.read_text("utf-8-sig").splitlines() if listed.is_file() else []
    ignored = pathspec.GitIgnoreSpec.from_lines([".*", "__pycache__/", f"/*{EXPERIENCE}", *lines])
    for folder, folders, names in os.walk(root, followlinks=True):
        here = Path(folder).relative_to(root)
        folders[:] = [
            name
            for name in folders
            if not ignored.match_file(f"{here / name}/")
            and not _left_out(Path(folder), Path(folder, name))
            and not Path(folder).resolve().is_relative_to(Path(folder, name).resolve())  # a link that loops
        ]
        yield from (
            here / name for name in names if not ignored.match_file(here / name) and Path(folder, name).is_file()
        )
