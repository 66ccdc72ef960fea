"""The cases of the described functions, in the form that the tests need.

A ragged argument is split into two plain inputs, so that a test can treat all inputs alike.
"""

from dataclasses import dataclass
from operator import attrgetter

import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.descriptions import FUNCTIONS, by_name
from tests.descriptions._schema import Case, Function, Ragged

SPLITS_SUFFIX = "_ragged_splits"


def with_ragged_tensors(inputs):
    """Joins each ragged argument's two inputs again."""
    arguments = dict(inputs)
    for key in inputs:
        if (splits := arguments.pop(key + SPLITS_SUFFIX, None)) is not None:
            arguments[key] = tf.RaggedTensor.from_row_splits(inputs[key], splits, validate=False)
    return arguments


def tensors_of(result):
    """Every tensor of a result, and two for a ragged one."""
    return [part for part in tf.nest.flatten(result, expand_composites=True) if part is not None]


@dataclass(frozen=True)
class Calls:
    function: Function
    case: Case

    def inputs(self, rng, n, dtype):
        inputs = {}
        for key, value in self.case.inputs(rng, n, dtype).items():
            if isinstance(value, Ragged):
                inputs[key], inputs[key + SPLITS_SUFFIX] = value
            else:
                inputs[key] = value
        return inputs

    def result(self, **inputs):
        """What the public function returns."""
        arguments = with_ragged_tensors(inputs) | self.case.options
        return self.function.call(attrgetter(self.function.name)(fx), **arguments)

    def tensors(self, **inputs):
        return tensors_of(self.result(**inputs))

    def output_of(self, result):
        """The tensor to differentiate, or its values if it is ragged."""
        output = self.function.output(result)
        return output.flat_values if isinstance(output, tf.RaggedTensor) else output

    def output(self, **inputs):
        return self.output_of(self.result(**inputs))

    def results_and_gradients(self, inputs, output_grad_of_shape):
        """The result's tensors and, if there are any, the gradients of the float inputs."""
        inputs = tf.nest.map_structure(tf.convert_to_tensor, inputs)
        floats = [value for value in tf.nest.flatten(inputs) if value.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            result = self.result(**inputs)
            output = self.output_of(result)
        if not self.function.differentiable:
            return tensors_of(result)
        output_grad = tf.convert_to_tensor(output_grad_of_shape(output.shape))
        return tensors_of(result) + tape.gradient(output, floats, output_grad)


CASES = by_name(
    (name, Calls(function, case))
    for function in FUNCTIONS.values()
    for name, case in function.cases.items()
)
DIFFERENTIABLE = [name for name in CASES if CASES[name].function.differentiable]
NATIVE = [name for name in DIFFERENTIABLE if CASES[name].case.native]
TYPICAL = [name for name in DIFFERENTIABLE if name in NATIVE or CASES[name].case.typical]


def output_and_inputs(name, rng, n, dtype):
    """A function that gives the case's output, and its arguments for clouds of n points."""
    return CASES[name].output, CASES[name].inputs(rng, n, dtype)


def slow_except(quick, names=DIFFERENTIABLE):
    """Runs a test on each of `names`. Those that are not `quick` are marked as slow."""
    assert set(quick) <= set(CASES)
    marked = [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]
    return pytest.mark.parametrize("name", marked)
