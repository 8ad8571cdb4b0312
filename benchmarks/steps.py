"""Measures the env steps that learning takes. Each run is stored as it ends, so a table can be filled in parts."""

from runs import HERE
from sections.steps import GOALS, HEAD_STARTS, STEPS, XQC
from suite import make_parser, run_suite

if __name__ == "__main__":
    parser, tasks = make_parser(__doc__, STEPS), [*XQC, *HEAD_STARTS, *GOALS]
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    run_suite(parser, STEPS, page=HERE.parent / "docs" / "fewer-steps.md", stored_with_results=("tasks", "seeds"))
