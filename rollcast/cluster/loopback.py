"""Keeps Ray to this machine, and shortens its start. Nothing else in rollcast touches Ray's internals.

Ray has no supported switch for any of this, or reads the switch only when it is imported.
"""

import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path

from rollcast.cluster import fork_request, minimal_agent
from rollcast.errors import UsageError

_CONSTANTS = "ray._private.ray_constants"
_PYTHON_COMMAND = "ray._private.services:_build_python_executable_command_memory_profileable"


@contextmanager
def loopback_only() -> Iterator[None]:
    """Inside, a Ray that this process starts or joins uses 127.0.0.1, and requests no outside address."""
    replacements = {
        f"{_CONSTANTS}:ENABLE_RAY_CLUSTER": False,  # otherwise Ray swaps 127.0.0.1 for the routable address
        # With the dashboard and usage statistics off, its process would still run, to request cloud metadata addresses.
        "ray._private.node.Node:start_api_server": lambda *args, **kwargs: None,
    }
    with _replaced(replacements), without_uv_rebuild():
        yield


@contextmanager
def without_uv_rebuild() -> Iterator[None]:
    """Under `uv run`, Ray 2.47 and later would rebuild the environment for its actors, from a package index."""
    version = tuple(map(int, metadata.version("ray").split(".")[:2]))
    with _replaced({f"{_CONSTANTS}:RAY_ENABLE_UV_RUN_RUNTIME_ENV": False} if version >= (2, 47) else {}):
        yield


@contextmanager
def quick_start() -> Iterator[None]:
    """Inside, a Ray that this process starts takes its workers from any fork server, and gathers no metrics.

    Where Ray's internals have moved, it starts as it usually does.
    """
    with ExitStack() as stack:
        for replacements in (_minimal_agent, _forked_workers):
            with suppress(UsageError, ImportError, AttributeError):
                stack.enter_context(_replaced(replacements()))
        yield


def _minimal_agent() -> dict[str, object]:
    usual = pkgutil.resolve_name(_PYTHON_COMMAND)

    def command(component: str, *args: object, **kwargs: object) -> list[str]:
        ours = [sys.executable, "-P", minimal_agent.__file__]
        return ours if component == "dashboard_agent" else usual(component, *args, **kwargs)

    return {_PYTHON_COMMAND: command, "ray._private.utils:get_dashboard_dependency_error": ImportError}


def _forked_workers() -> dict[str, object]:
    constants = pkgutil.resolve_name(_CONSTANTS)
    setup = Path(constants.__file__).with_name("workers") / constants.SETUP_WORKER_FILENAME
    if fork_request.SOCKET_VARIABLE not in os.environ or not setup.is_file():
        return {}
    os.environ[fork_request.SETUP_VARIABLE] = str(setup)
    return {f"{_CONSTANTS}:SETUP_WORKER_FILENAME": fork_request.__file__}


@contextmanager
def _replaced(replacements: Mapping[str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for path, replacement in replacements.items():
            owner_path, name = path.split(":")
            try:
                owner = pkgutil.resolve_name(owner_path)
                stack.callback(setattr, owner, name, getattr(owner, name))
            except (ImportError, AttributeError) as error:
                raise UsageError(
                    f"rollcast cannot keep Ray {metadata.version('ray')} from calling outside addresses, because "
                    f"{owner_path}.{name} has moved. Install a version of Ray that rollcast supports "
                    "(`pip check` names them), or train without Ray: --workers 0."
                ) from error
            setattr(owner, name, replacement)
        yield
