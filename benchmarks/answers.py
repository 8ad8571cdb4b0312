"""Trains on tasks whose best policy is known, beside Stable-Baselines3, and writes the correctness page's tables."""

from runs import HERE
from sections.answers import ANSWERS, publish
from suite import make_parser, run_suite

if __name__ == "__main__":
    parser = make_parser(__doc__, ANSWERS)
    parser.add_argument("--mdps", type=int, default=50, help="how many random MDPs")
    parser.add_argument("--first-mdp", type=int, default=0, help="tune on those from 1,000 on, never on the first 50")
    run_suite(parser, ANSWERS, publish, HERE.parent / "docs" / "correctness.md")
