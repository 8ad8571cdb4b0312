"""Imports torch and Ray once for all the actors of a local Ray, each of which is then a fork of this process.

So an actor starts in milliseconds, and the libraries' memory is shared. Nothing here may start a thread or touch a GPU.
"""

import gc
import marshal
import os
import resource
import runpy
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from rollcast.cluster.fork_request import SOCKET_VARIABLE, STREAMS
from rollcast.system.gc_pause import collector_paused

WITHOUT_RAY = ("rollcast.actors.worker", "rollcast.learner.host")
WITH_RAY = ("rollcast.job.on_ray.roles",)  # Ray reads its variables on import, and they come with the first request
OPEN_FILES = 65_536


def start(folder: str) -> None:
    """Call it while this process has one thread. In the server, and in its forks, it never returns."""
    os.environ[SOCKET_VARIABLE] = path = str(Path(folder, "forks"))
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        node = os.getpid()
        if os.fork():
            return
        arguments = _serve(listener, node)
    _run(arguments)


def _serve(listener: socket.socket, node: int) -> list[str]:
    """Returns only in a fork, with the command line that it is to run. The server ends soon after the `node` does."""
    os.dup2(2, 1)  # whoever reads Ray's address must see the end of the output if Ray fails
    _preload(WITHOUT_RAY)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(1.0)
    while os.getppid() == node:
        with suppress(OSError, EOFError), listener.accept()[0] as client, client.makefile("rb") as request:
            streams = socket.recv_fds(client, 1, len(STREAMS))[1]
            try:
                arguments, variables = marshal.loads(request.read())
                os.environ.clear()
                os.environ.update(variables)
                _preload(WITH_RAY)
                client.sendall(b"\0")
                if not os.fork():
                    for given, own in zip(streams, STREAMS, strict=True):
                        os.dup2(given, own)
                    return arguments
            finally:
                for given in streams:
                    os.close(given)
    sys.exit()


def _preload(modules: tuple[str, ...]) -> None:
    with collector_paused():
        for name in modules:
            import_module(name)
        gc.freeze()  # or a fork's collector would write to every shared page


def _run(arguments: list[str]) -> None:
    import numpy as np
    import torch

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _as_rays_worker()
    np.random.seed()  # or all forks would draw the same numbers
    torch.default_generator.seed()
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")
    sys.exit()


def _as_rays_worker() -> None:
    """What Ray arranges for a process that it starts itself."""
    os.setpgid(0, 0)  # it may end a worker's whole group
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
    with suppress(OSError):  # when memory runs out, the kernel should end an actor, which can be replaced
        Path("/proc/self/oom_score_adj").write_text("1000")
