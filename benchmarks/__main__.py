"""Prints the tables of docs/benchmarks.md."""

import argparse
import dataclasses
import os
import re
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import tensorflow as tf

import tf_flexops as fx
from benchmarks import (
    geometry,
    harness,
    models,
    neighborhoods,
    radius,
    resize,
    scaling,
    search,
    tensors,
)


def all_cases() -> list[harness.Case]:
    families = search, radius, neighborhoods, geometry, resize, tensors, models
    cases = [case for family in families for case in family.CASES]
    if fx.simd_level() != "avx512":
        return cases
    return cases + [
        dataclasses.replace(
            case, name=f"{case.name}, AVX2 forced", environment={"FLEXOPS_SIMD": "avx2"}
        )
        for case in cases
        if case.also_avx2
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help='runs only the rows that match, or "scaling"'
    )
    pattern = re.compile(parser.parse_args().pattern, re.IGNORECASE)

    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    print(f"{cpu}, {search.CORES} cores, {fx.simd_level()}, TensorFlow {tf.__version__}\n")
    print(harness.HEADER)
    for case in all_cases():
        if pattern.search(case.name):
            try:
                print(harness.measure(case), flush=True)
            except FileNotFoundError as error:
                print(f"| {case.name} | skipped: no {error.filename} |")
    print(f"\n{scaling.HEADER}")
    try:
        for row in scaling.rows(pattern):
            print(row, flush=True)
    except FileNotFoundError as error:
        print(f"| The real scans | skipped: no {error.filename} |")


if __name__ == "__main__":
    main()
