"""Makes one call, eagerly and perhaps in a graph, and checks how it ends."""

import numpy as np
import tensorflow as tf

from tests.fuzz.draws import Empty
from tests.fuzz.supervisor import FRESH_BYTE

REFUSALS = (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError)


def tensors_of(call):
    return {
        name: tf.zeros(np.int64(value.shape), value.dtype)
        if isinstance(value, Empty)
        else tf.constant(value)
        for name, value in call.inputs.items()
    }


def run(ops, call, tensors=None):
    outputs = getattr(ops, call.op)(**tensors or tensors_of(call), **call.attributes)
    return tf.nest.flatten(outputs)


def _spec(tensor, knowing):
    sizes = tensor.shape.as_list()
    if knowing == "some sizes":
        sizes = [size if (size + axis) % 2 else None for axis, size in enumerate(sizes)]
    return tf.TensorSpec(None if knowing == "nothing" else sizes, tensor.dtype)


def _constant(value, knowing):
    if knowing == "value" or value.ndim != 1 or value.dtype.kind not in "if":
        return tf.constant(value)
    # Shape inference can evaluate this, but does not know its length.
    return tf.gather(value, tf.unique(np.arange(len(value))).y)


def _trace(ops, call, tensors):
    """Returns a graph function and its arguments."""
    fed = {
        name: tensor
        for name, tensor in tensors.items()
        if "value" not in call.knowing[name] or isinstance(call.inputs[name], Empty)
    }

    def body(*placeholders):
        inputs = dict(zip(fed, placeholders, strict=True))
        for name in tensors.keys() - fed:
            inputs[name] = _constant(call.inputs[name], call.knowing[name])
        return run(ops, call, inputs)

    specs = [_spec(tensor, call.knowing[name]) for name, tensor in fed.items()]
    return tf.compat.v1.wrap_function(body, specs), fed.values()


def _check_graph(ops, call, tensors, outputs):
    """A graph may refuse only what eager execution refuses, which then gave no `outputs`."""
    try:
        function, arguments = _trace(ops, call, tensors)
        shapes = [output.shape for output in function.outputs]
        if call.run_graph:
            function(*arguments)
            assert outputs, "the graph gave a result for a call that was refused eagerly"
    except (ValueError, *REFUSALS) as error:
        if outputs:
            raise AssertionError("the graph refused a call that worked eagerly") from error
        return
    for shape, output in zip(shapes, outputs, strict=False):
        assert shape.is_compatible_with(output.shape), f"inferred {shape}, got {output.shape}"


def _check_written(output):
    width = output.dtype.size
    if width >= 4 and output.shape.num_elements():
        fresh = int.from_bytes(bytes([FRESH_BYTE] * width), "little")
        words = output.numpy().reshape(-1).view(f"u{width}")
        assert not (words == fresh).any(), "a part of an output was never written"


def check(ops, call):
    """Returns the outputs, or none if the call was refused. Anything else raises."""
    tensors = tensors_of(call)
    try:
        outputs = run(ops, call, tensors)
    except REFUSALS as error:
        if call.valid:
            raise AssertionError("a valid call was refused") from error
        outputs = []
    for output in outputs:
        _check_written(output)
    if call.knowing:
        _check_graph(ops, call, tensors, outputs)
    return outputs
