"""Runs Ray's dashboard agent as in an install without the dashboard: `python -P minimal_agent.py SCRIPT ARGUMENTS...`.

A local Ray has no use for its metrics or its HTTP server, whose imports would hold up the start.
"""

import runpy
import sys

if __name__ == "__main__":
    sys.modules["aiohttp"] = None  # type: ignore[assignment]
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
