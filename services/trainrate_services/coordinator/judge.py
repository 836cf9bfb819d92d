"""A process that reads a `Run` from stdin, and writes one that holds its verdicts alone."""

import sys

from trainrate.analysis.nodes import judge_nodes
from trainrate.v1.result_pb2 import Run

if __name__ == "__main__":
    verdicts = judge_nodes(Run.FromString(sys.stdin.buffer.read()))
    sys.stdout.buffer.write(Run(verdicts=verdicts).SerializeToString())
