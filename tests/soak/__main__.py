"""`python -m tests.soak`, which prints the soak's figures as JSON and fails if it found a fault."""

import argparse
import json
import sys

from tests.soak.run import soak

parser = argparse.ArgumentParser(prog="python -m tests.soak")
parser.add_argument("--calls", type=int, default=100_000)
parser.add_argument("--clients", type=int, default=32)
parser.add_argument("--seed", type=int, default=0)
figures = soak(**vars(parser.parse_args()))
print(json.dumps(figures, indent=2))
sys.exit(bool(figures["faults"]))
