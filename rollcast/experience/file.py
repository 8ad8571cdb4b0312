"""Experience on disk, with the spaces that it is in. The format is that of a checkpoint's files."""

import json
from pathlib import Path

import numpy as np

from rollcast.data.fragments import Fragments
from rollcast.errors import BadData, Damaged
from rollcast.learner.checkpoints.store import read_arrays, write_arrays
from rollcast.policies.spaces import Spaces
from rollcast.system.files import FORMAT_VERSION, check_version


def save_experience(path: Path, fragments: Fragments, spaces: Spaces) -> None:
    header = json.dumps({"format_version": FORMAT_VERSION, "spaces": spaces.stacked(1).to_plain()})
    write_arrays(path, fragments._asdict() | {"header": np.frombuffer(header.encode(), np.uint8)})


def read_experience(path: Path) -> tuple[Fragments, Spaces]:
    try:
        arrays, _ = read_arrays(path)
    except BadData as error:
        raise Damaged(f"In {path.parent}, {error}, or it is not a file of experience.") from error
    if arrays.keys() != {"header", *Fragments._fields}:
        raise Damaged(f"{path} is not a file of experience. For a run's replay, name the run's folder.")
    header = json.loads(arrays.pop("header").tobytes())
    check_version(path, header["format_version"])
    return Fragments(**arrays), Spaces.from_plain(header["spaces"])
