"""The same bits on every run and for every thread count, gradients too."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import run_python
from tests.ops.cases import CASES
from tests.ops.digests import digest


@pytest.fixture(scope="module")
def digests_by_threads():
    # A process can set its number of threads only once.
    with ThreadPoolExecutor() as pool:
        outputs = pool.map(lambda threads: run_python("-m", "tests.ops.digests", threads), [1, 5])
    return [json.loads(output) for output in outputs]


@pytest.mark.parametrize("name", CASES)
def test_every_run_and_thread_count(backend, name, digests_by_threads):
    """This process has a thread for each core."""
    others = [digest(name)] if backend == "gpu" else [d[backend][name] for d in digests_by_threads]
    assert others == [digest(name)] * len(others)


def test_concurrent_calls(simd_level):
    names = ["knn", "flex_conv", "flex_conv_transpose", "flex_pool-max"] * 2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(digest, names)) == [digest(name) for name in names]
