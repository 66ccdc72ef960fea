"""PointNet++ and DGCNN learn the digits."""

import re

import pytest

from tests.examples.test_examples import finish, last_number, start


@pytest.mark.slow
def test_both_networks_learn():
    output = finish(start("classify_digits_with_edges.py"))
    for name in ("PointNet++", "DGCNN"):
        assert last_number(output, re.escape(name)) >= 0.95
