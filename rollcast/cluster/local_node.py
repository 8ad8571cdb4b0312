"""The process that hosts a local Ray: `python -m rollcast.cluster.local_node CPUS FOLDER PARENT_PID`.

It prints Ray's address once Ray is up. If its parent dies, it ends Ray's processes and removes Ray's folder.
"""

import logging
import os
import shutil
import sys
import threading
import time
from contextlib import suppress

import psutil

from rollcast.cluster import fork_server
from rollcast.cluster.loopback import loopback_only, quick_start
from rollcast.system.gc_pause import collector_paused
from rollcast.system.processes import kill_session

OBJECT_STORE_BYTES = 256 * 2**20  # only plans and weights for evaluation pass through it
ADDRESS_PREFIX = "rollcast-address "


def start_node(cpus: int) -> str:
    """Returns its address."""
    with collector_paused(), loopback_only(), quick_start():
        import ray

        threading.Thread(target=_kill_autoscaler, daemon=True).start()
        ray.init(
            address="local",
            num_cpus=cpus,
            resources={"TPU": 0},  # Ray asks the cloud's metadata address about any TPU that it thinks it has found
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
        return ray.get_runtime_context().gcs_address


def _kill_autoscaler() -> None:
    """One node needs none, and its imports would take a core for half a second of the start."""
    for _ in range(250):
        time.sleep(0.02)
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if any(word.endswith("/monitor.py") for word in child.cmdline()):
                    child.kill()
                    child.wait()
                    return


def main(cpus: int, folder: str, parent: int) -> None:
    if sys.platform == "linux":  # macOS's own libraries are not safe to fork
        fork_server.start(folder)
    try:
        print(ADDRESS_PREFIX + start_node(cpus), flush=True)
        while os.getppid() == parent:
            time.sleep(0.1)
    finally:
        if os.getppid() != parent:
            kill_session(os.getpid())
            shutil.rmtree(folder, ignore_errors=True)
            os._exit(0)  # at a usual exit, Ray would wait for the processes that have gone


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
