"""What a local Ray runs in place of a new worker process: `python fork_request.py SCRIPT ARGUMENTS...`.

It asks the fork server to run the script, and ends. It imports nothing of rollcast, so as to start at once.
"""

import marshal
import os
import socket
import sys
from contextlib import suppress

SOCKET_VARIABLE, SETUP_VARIABLE = "ROLLCAST_FORK_SOCKET", "ROLLCAST_RAY_SETUP"
RUNTIME_ENV = "--serialized-runtime-env-context"
STREAMS = (0, 1, 2)
PATIENCE_SECONDS = 30  # for a server that is still importing; Ray gives up on a worker after 60


def is_taken(arguments: list[str]) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.settimeout(PATIENCE_SECONDS)
        server.connect(os.environ[SOCKET_VARIABLE])
        socket.send_fds(server, [b"\0"], STREAMS)
        server.sendall(marshal.dumps((arguments, dict(os.environ))))
        server.shutdown(socket.SHUT_WR)
        return bool(server.recv(1))
    return False


def main(arguments: list[str]) -> None:
    """A runtime env may need other packages, or variables from the start, so it goes to Ray's own set-up."""
    own = [each for each in arguments if not each.startswith("--language=")]  # that one is for the set-up
    if own[0].startswith("-") or any(each.startswith(RUNTIME_ENV) for each in own) or not is_taken(own):
        os.execv(sys.executable, [sys.executable, os.environ[SETUP_VARIABLE], *arguments, "--language=PYTHON"])


if __name__ == "__main__":
    main(sys.argv[1:])
