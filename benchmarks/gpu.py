"""The GPU rows of the performance page: updates a second beside the peers, and Pong to a score of 18."""

from sections.gpu_updates import CNN, MLP
from sections.pong import PONG
from suite import make_parser, run_suite

SECTIONS = [MLP, CNN, PONG]

if __name__ == "__main__":
    parser = make_parser(__doc__, SECTIONS)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only shows that it all runs")
    parser.add_argument("--limit", type=float, default=300, help="seconds of training on Pong")
    run_suite(parser, SECTIONS)
