"""Calls every raw op with random arguments, valid and not. Each must give a result or an error."""

import argparse
import os
import sys

from tests.fuzz.calls import OPS
from tests.fuzz.supervisor import fuzz

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("library", type=os.path.abspath, help="the op library's file")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--first", type=int, default=0, help="the number of the first call")
parser.add_argument("--calls", type=int, default=100_000)
arguments = parser.parse_args()

report = fuzz(arguments.library, arguments.seed, arguments.first, arguments.calls)
for fault in report.faults:
    print(fault, end="\n\n")
for op, count in report.counts.items():
    print(f"{op:{max(map(len, OPS))}} {count['results']:7,} results of {count['calls']:7,} calls")
print(*(f"{name}: {count:,}" for name, count in sorted(report.total().items())), sep=", ")
if report.faults:
    sys.exit(f"Faults: {len(report.faults)}")
# A replay is too short for a share to mean anything.
if arguments.calls >= 100 * len(OPS) and report.starved_ops():
    sys.exit(f"Fewer than half of the calls reached the kernels of {report.starved_ops()}")
print("No fault.")
