"""What a description holds. Several names in one string are separated by spaces."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Example:
    """A valid call of a raw op, in the sizes of `_examples.py`. The raw-op tests spoil it.

    Inputs named neighbors, indices, inverse or voxels get bad indices, and those whose names end in
    _splits get bad splits.
    """

    # NumPy arrays by name, and None for an input that this call does not read.
    inputs: dict
    attributes: dict = field(default_factory=dict)
    # The axes whose size no other input has to match, each as input:axis.
    free_axes: str = ""
    # Inputs that may have any rank, and vectors that may also be scalars.
    any_rank: str = ""
    may_be_scalar: str = ""
    # Indices end at N, and those of an inverse at M. Here are the ends of any others.
    index_ends: dict = field(default_factory=dict)
    # Indices or splits in which no value is bad, as when the op reads only their shape.
    unchecked: str = ""
    # Pairs of changed arguments, and a pattern for the InvalidArgumentError that they cause.
    refusals: list = field(default_factory=list)


@dataclass(frozen=True)
class RawOp:
    """A registered op, for the raw-op, XLA, stored-format, host-memory and fuzz tests."""

    name: str
    # What SavedModels depend on, written out by hand: name:type for inputs and outputs, and
    # name=default for attributes. These may be added to, but never changed.
    inputs: str
    outputs: str
    attributes: str
    # By the name of the variant, which is "" for the plain one.
    examples: dict[str, Example]
    # The fuzzer's recipe. It takes a `Draw`, and returns valid inputs and attributes.
    draw: Callable
    # The inputs and outputs that a GPU kernel keeps in host memory.
    host_memory: str = ""
    # The inputs whose values decide the shape of an output.
    size_inputs: str = ""
    # The outputs whose length is known only when the op has run.
    run_time_lengths: str = ""
    # If XLA cannot compile the op, a pattern for the UnimplementedError that says so.
    xla_refusal: str | None = None
    # By a label, arguments whose result cannot fit in memory, and a pattern for the refusal.
    absurd: dict = field(default_factory=dict)

    @property
    def python_name(self):
        return re.sub("(?<=[a-z])>?(?=[A-Z])", "_", self.name).lower()


class Ragged(NamedTuple):
    """Among the inputs of a `Case`, this stands for a tf.RaggedTensor."""

    values: np.ndarray
    row_splits: np.ndarray


@dataclass(frozen=True)
class Case:
    """One way of calling a public function.

    Tests of higher derivatives put NaN into the inputs named points, queries, positions,
    query_positions, a and b. Building their graphs takes long, so `make test` gives most of them
    only the cases that are `typical` or `native`, and `make test-slow` gives them the rest.
    """

    # Takes a random generator, a number of points n of at least 6, and the name of a float type.
    # Returns the tensor arguments by name, as NumPy arrays or `Ragged`, in shapes that n fixes.
    inputs: Callable
    # The arguments that are no tensors.
    options: dict = field(default_factory=dict)
    # It stands for its function.
    typical: bool = False
    # It stands for a gradient that is a raw op, with a gradient of its own.
    native: bool = False
    # A number of points that gives several threads work, but takes well under a second.
    large: int = 40_000


@dataclass(frozen=True)
class Function:
    """A public function, for the gradient, graph, XLA, repeatability and memory tests."""

    # Its path below tf_flexops.
    name: str
    cases: dict[str, Case]
    # Takes the function and a case's arguments, if they cannot simply be passed by name.
    call: Callable = lambda function, **arguments: function(**arguments)
    # Picks the one tensor to differentiate from the result. It may be ragged.
    output: Callable = lambda result: result
    differentiable: bool = True
    # Whether the output can hold NaN or infinity though the points that do are ignored.
    non_finite_output: bool = False
    # Whether the output's length depends on the values of the inputs.
    run_time_length: bool = False
    # False if it is made of TensorFlow's own ops alone.
    calls_library: bool = True
    # As in `RawOp`.
    xla_refusal: str | None = None
    absurd: dict = field(default_factory=dict)
