"""Measures rollcast and its peers in turn on the same cores, and writes the performance page's tables and plot."""

from pathlib import Path

from overview import draw
from peer_runs import COMPARED
from sections.equal import EQUAL
from sections.equal_inputs import EQUAL_INPUTS
from sections.learner import LEARNER
from sections.startup import STARTUP
from sections.target import OTHER_TARGETS, TARGET
from sections.worker import WORKER
from suite import make_parser, run_suite

SECTIONS = [TARGET, OTHER_TARGETS, STARTUP, EQUAL, EQUAL_INPUTS, WORKER, LEARNER]

if __name__ == "__main__":
    parser = make_parser(__doc__, SECTIONS)
    parser.add_argument("--libraries", nargs="+", choices=COMPARED, default=COMPARED)
    parser.add_argument("--tasks", nargs="+", help="of `target`: ids, or ID=TARGET")
    parser.add_argument("--seeds", type=int, default=5, help="of `target`")
    parser.add_argument("--keep", type=Path, help="a folder to keep rollcast's runs of `target` in")
    parser.add_argument("--limit", type=float, default=180, help="seconds of training before a run counts as failed")
    run_suite(parser, SECTIONS, draw)
