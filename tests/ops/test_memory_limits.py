"""What cannot fit in memory is refused at once, and the process lives on."""

import json
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT, run_python
from tests.ops.absurd_sizes import REQUESTS


@pytest.fixture(scope="module")
def endings():
    return json.loads(run_python("-m", "tests.ops.absurd_sizes"))


@pytest.mark.parametrize("name", REQUESTS)
def test_under_a_memory_cap(endings, name):
    message, seconds = endings[name]
    assert re.search(REQUESTS[name][1], message), message
    assert seconds < 5  # TensorFlow's allocator gives up after 10


# Plain files in a private mount namespace stand in for the limits of both versions.
IN_A_MOCK_CONTROL_GROUP = """
mount -t tmpfs mock /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory || exit 77
echo 1000000000 | tee /sys/fs/cgroup/memory.max > /sys/fs/cgroup/memory/memory.limit_in_bytes
exec "$0" -c 'import tf_flexops as fx; fx.one_hot([0], 2**40)'
"""


@pytest.mark.slow
def test_in_a_control_group():
    command = ["sh", "-c", 'unshare -rm true || exit 77; exec unshare -rm sh -c "$0" "$1"']
    command += [IN_A_MOCK_CONTROL_GROUP, sys.executable]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    if done.returncode == 77:
        pytest.skip("this system allows no private mount namespace")
    assert "and this control group has" in done.stderr
