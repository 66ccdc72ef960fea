"""Runs calls in a worker process, and starts another after each fault."""

import os
import re
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tests.fuzz.calls import OPS, make_call

# What one call may use.
CPU_SECONDS, WALL_SECONDS, MEMORY_MB = 20, 300, 1024
# A worker's allocator fills new memory with this byte, which makes no plausible number.
FRESH_BYTE = 0xFA


@dataclass
class Report:
    counts: dict = field(default_factory=lambda: defaultdict(Counter))  # by op
    faults: list = field(default_factory=list)

    def total(self):
        return sum(self.counts.values(), Counter())

    def starved_ops(self):
        """Those for which fewer than half of the calls got through to a kernel's end."""
        return [op for op, count in self.counts.items() if 2 * count["results"] < count["calls"]]


def environment(library):
    settings = os.environ | {
        # With oneDNN, TensorFlow takes large tensors from a pool and not from malloc.
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "MALLOC_ARENA_MAX": "1",
        "MALLOC_PERTURB_": str(0xFF - FRESH_BYTE),
    }
    linked = subprocess.run(["ldd", library], capture_output=True, text=True, check=True).stdout
    paths = dict(re.findall(r"(lib[\w+]+)\.so\S* => (/\S+)", linked))
    if "libasan" in paths:
        # The sanitizer looks up C++'s `throw` when it starts, and Python does not link it.
        settings["LD_PRELOAD"] = f"{paths['libasan']} {paths['libstdc++']}"
        settings["UBSAN_OPTIONS"] = "print_stacktrace=1"
        settings["ASAN_OPTIONS"] = (
            f"allocator_may_return_null=1:max_allocation_size_mb={MEMORY_MB}:"
            f"malloc_fill_byte={FRESH_BYTE}:max_malloc_fill_size={MEMORY_MB << 20}:"
            "detect_leaks=0:malloc_context_size=0:handle_abort=1"
        )
    return settings


def _ending(status):
    if -status in (signal.SIGPROF, signal.SIGALRM):
        return "hung"
    return f"died of {signal.Signals(-status).name}" if status < 0 else "failed"


def fuzz(library, seed, first, count, most_faults=5, worker=("-m", "tests.fuzz.worker")):
    report, end, settings = Report(), first + count, environment(library)
    while first < end and len(report.faults) < most_faults:
        done = subprocess.run(
            [sys.executable, *worker, library, *map(str, (seed, first, end))],
            cwd=Path(__file__).parents[2],
            env=settings,
            capture_output=True,
            text=True,
            errors="replace",
        )
        number = None
        for line in done.stdout.splitlines():
            text, *facts = line.split(",")
            number = int(text)
            report.counts[OPS[number % len(OPS)]].update(facts)
        if done.returncode == 0:
            break
        log = re.sub(r".*AddressSanitizer failed to allocate.*\n", "", done.stderr)
        if number is None:
            raise RuntimeError(f"The worker did not start:\n{log}")
        report.faults.append(
            f"Call {number} of seed {seed} {_ending(done.returncode)}. "
            f"Replay it with --seed {seed} --first {number} --calls 1\n"
            f"{make_call(seed, number)}\n{log}"
        )
        first = number + 1
    return report
