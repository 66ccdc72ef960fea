"""ONNX's conformance cases for CumSum and OneHot."""

import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

import tf_flexops as fx
from tests.helpers import assert_same

# Importing a module makes its cases. ONNX's loader imports those of every op, which is slow.
for _module in ("cumsum", "onehot"):
    importlib.import_module(f"{node.__name__}.{_module}")
CASES = {
    case.name: case
    for case in node._NodeTestCases
    if case.name.startswith(("test_cumsum", "test_onehot"))
}
WRAPS = "ONNX counts a negative index from the end; here it turns nothing on"
OUTSIDE_THE_CONTRACT = {
    "test_onehot_negative_indices": WRAPS,
    "test_onehot_out_of_range_indices": WRAPS,
}


def run(name, wrap=False):
    """Returns our result and ONNX's."""
    [op], [(inputs, [expected])] = CASES[name].model.graph.node, CASES[name].data_sets
    options = {a.name: onnx.helper.get_attribute_value(a) for a in op.attribute}
    if op.op_type == "CumSum":
        return fx.cumsum(*inputs, **options), expected
    # ONNX casts float indices and depths to int64 before use.
    indices, depth, (off, on) = inputs[0].astype(np.int64), int(inputs[1]), inputs[2]
    if wrap:
        indices = np.where(indices < 0, indices + depth, indices)
    options |= {"on_value": on, "off_value": off, "dtype": on.dtype}
    return fx.one_hot(indices, depth, **options), expected


def test_every_case_is_found():
    ops = [case.model.graph.node[0].op_type for case in CASES.values()]
    assert (ops.count("CumSum"), ops.count("OneHot")) == (9, 6)


@pytest.mark.parametrize("name", [name for name in CASES if name not in OUTSIDE_THE_CONTRACT])
def test_conformance(backend, name):
    assert_same(*run(name))


@pytest.mark.parametrize("name", OUTSIDE_THE_CONTRACT)
def test_the_others_differ_only_in_negative_indices(name):
    assert not np.array_equal(*run(name))
    assert_same(*run(name, wrap=True))
