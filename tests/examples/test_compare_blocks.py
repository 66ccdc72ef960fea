"""The example that builds a U-Net from each kind of block."""

import re

import pytest

from tests.examples.test_examples import finish, start


@pytest.mark.slow
@pytest.mark.parametrize("block", ["FlexConv", "KPConv", "PointTransformer", "SparseConv"])
def test_each_block_learns_generated_scenes(block):
    output = finish(start("compare_blocks.py", "--block", block, "--steps", 150))
    assert re.findall(r"Step (\d+):", output)[-1] == "150"
    [score] = re.findall(rf"{block}: mean IoU ([\d.]+), [1-9][\d,]* points per second", output)
    assert float(score) > 0.25  # one class for all points scores at most 1 / 6
