"""Counts how often a graph would wait for a GPU. Tracing for one does not need one."""

import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.descriptions import RAW_OPS
from tf_flexops.ops.voxels import merge_voxels


def is_on_host(tensor):
    return "CPU" in tensor.device or tensor.op.type == "Shape"


def read_by_the_host(op):
    if "CPU" in op.device:
        return list(op.inputs)
    if op.type not in RAW_OPS:
        return []
    names = [argument.name for argument in op.op_def.input_arg]
    return [op.inputs[names.index(name)] for name in RAW_OPS[op.type].host_memory.split()]


@pytest.mark.parametrize("scales", [1, 3])
def test_each_grid_of_voxels_is_waited_for_once(scales):
    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def pyramid(points):
        features, splits = points, None
        with tf.device("/GPU:0"):
            for scale in range(scales):
                voxels = fx.voxel_downsample(points, 2**scale, features=points, row_splits=splits)
                points, splits = voxels.points, voxels.row_splits
                features = merge_voxels(features, voxels)
        return features

    ops = pyramid.get_concrete_function().graph.get_operations()
    copies = [read.op.type for op in ops for read in read_by_the_host(op) if not is_on_host(read)]
    assert copies == ["Flexops>Voxelize"] * scales
