"""Prints the tables of docs/benchmarks.md."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import tensorflow as tf

import tf_flexops as fx
from benchmarks import (
    blocks,
    blocks_voxels,
    contests,
    geometry,
    models,
    neighborhoods,
    pairs,
    radius,
    resize,
    scaling,
    search,
    tensors,
    timing,
    workers,
)
from benchmarks.tables import Table


def families(checkouts: Sequence[Path]) -> dict[str, list[Table]]:
    return {
        "models": models.tables(models.MODELS, checkouts),
        "command": models.tables(models.COMMAND, checkouts),
        "search": [contests.table(search.CASES)],
        "radius": [contests.table(radius.CASES)],
        "convolution": [neighborhoods.CONVOLUTION],
        "pooling": [neighborhoods.POOLING],
        "blocks": [blocks.TABLE, blocks.LIBRARIES, blocks_voxels.TABLE],
        "ragged": [pairs.RAGGED],
        "geometry": [contests.table(geometry.CASES)],
        "hardware": [pairs.HARDWARE],
        "awkward": [pairs.AWKWARD],
        "growth": [scaling.GROWTH],
        "tensors": [contests.table(resize.CASES + tensors.CASES, floors=True)],
    }


def chosen(words: Sequence[str], everything: dict[str, list[Table]]) -> list[Table]:
    patterns = [word for word in words if word not in everything]
    tables = [
        table if name in words or not words else table.matching(patterns)
        for name, family in everything.items()
        for table in family
    ]
    return [table for table in tables if table.rows]


def _checkout(text: str) -> Path:
    if not any(Path(text).glob("tf_flexops/*.so")):
        raise argparse.ArgumentTypeError(f"{text} is not a checkout in which `make build` has run")
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        metavar="FAMILY|PATTERN",
        help=f"runs only these families ({', '.join(families([workers.CHECKOUT]))}), and the rows "
        "whose names match these regular expressions",
    )
    parser.add_argument(
        "--beside",
        type=_checkout,
        metavar="CHECKOUT",
        help="also times the models and the command of another checkout, and compares the two",
    )
    arguments = parser.parse_args()
    checkouts = [workers.CHECKOUT, *filter(None, [arguments.beside])]
    if not (tables := chosen(arguments.words, families(checkouts))):
        parser.error(f"no family or row matches {' or '.join(arguments.words)}")

    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    print(f"{cpu}, {timing.CORES} cores, {fx.simd_level()}, TensorFlow {tf.__version__}")
    for table in tables:
        print()
        for line in table.lines():
            print(line, flush=True)
        workers.stop_all()  # which frees the memory that they have kept


if __name__ == "__main__":
    main()
