"""The sparse convolution layers."""

import math
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tf_flexops.layers._base import Shape, serializable
from tf_flexops.layers._filters import FilterLayer
from tf_flexops.layers._weighted import check_channels
from tf_flexops.layers.cells import search_for
from tf_flexops.ops._options import check_positive_int
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import one_for_each_row
from tf_flexops.ops.sparse import sparse_conv


class _SparseConvolution(FilterLayer):
    transpose: ClassVar[bool]

    def __init__(
        self,
        filters: int,
        kernel_size: int = 3,
        strides: int = 1,
        dilation_rate: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = None,
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            filters,
            activation,
            use_bias,
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            activity_regularizer,
            kernel_constraint,
            bias_constraint,
            **kwargs,
        )
        self.kernel_size = check_positive_int("kernel_size", kernel_size)
        self.strides = check_positive_int("strides", strides)
        self.dilation_rate = check_positive_int("dilation_rate", dilation_rate)

    def build(self, inputs_shape: Any, neighbors_shape: Shape | None = None) -> None:
        features, cells, _ = self._unpack(inputs_shape, neighbors_shape)
        searched = {"cells": cells} if neighbors_shape is None else {"neighbors": neighbors_shape}
        for name, shape in ({"features": features} | searched).items():
            check_channels(name, shape)
        dims = cells[-1] if neighbors_shape is None else self._dims_of(neighbors_shape[-1])
        if (slots := self.kernel_size**dims) >= 2**31:
            raise ValueError(
                f"kernel_size must give fewer than 2^31 slots, got {self.kernel_size}^{dims}"
            )
        # He's initialiser, for the slots that a surface fills. A transposed layer finds only every
        # `strides`-th of them.
        filled = max(1, self.kernel_size / (self.strides if self.transpose else 1)) ** (dims - 1)
        normal = keras.initializers.RandomNormal(stddev=math.sqrt(2 / (filled * features[-1])))
        self.kernel = self._add_kernel(
            "kernel", (slots, features[-1], self.filters), lambda shape: normal(shape, "float32")
        )
        self._add_bias()

    def _dims_of(self, slots: Any) -> int:
        for dims in range(1, 31):
            if self.kernel_size**dims == slots:
                return dims
        raise ValueError(
            f"neighbors must have kernel_size ** D slots, with kernel_size = {self.kernel_size}, "
            f"got {slots}"
        )

    def _unpack(self, inputs: Any, neighbors: Any) -> list[Any]:
        if neighbors is None:
            return self.unpack(inputs, "features", "cells", optional="query_cells")
        return [*self.unpack(inputs, "features"), None, None]

    def call(
        self,
        inputs: Any,
        row_splits: tf.Tensor | None = None,
        query_row_splits: tf.Tensor | None = None,
        neighbors: tf.Tensor | None = None,
    ) -> tf.Tensor:
        features, cells, query_cells = self._unpack(inputs, neighbors)
        (cells, features), row_splits = as_packed(row_splits, cells=cells, features=features)
        if neighbors is None:
            neighbors = search_for(self, cells, query_cells, row_splits, query_row_splits)
            demand = "features must have a row for each of cells"
            features = one_for_each_row(demand, features, cells, channels=True)
        kernel = tf.cast(self.kernel, self.compute_dtype)
        return self._finish(sparse_conv(self.to_compute_type(features), neighbors, kernel))

    def compute_output_shape(
        self,
        inputs_shape: Any,
        row_splits_shape: Shape | None = None,
        query_row_splits_shape: Shape | None = None,
        neighbors_shape: Shape | None = None,
    ) -> Shape:
        _, cells, query_cells = self._unpack(inputs_shape, neighbors_shape)
        return (*(neighbors_shape or query_cells or cells)[:-1], self.filters)

    def get_config(self) -> dict[str, Any]:
        own = ("kernel_size", "strides", "dilation_rate")
        return super().get_config() | {name: getattr(self, name) for name in own}


@serializable
class SparseConv(_SparseConvolution):
    """Convolves features that lie on the occupied cells of a grid.

    At each query cell, it gives what a dense convolution would give if the empty cells held zeros.
    It learns `kernel` `[kernel_size ** D, Cin, filters]`, whose slots are in row-major order, and
    `feature_bias` `[filters]`. By default the query cells are the input cells, which is known as a
    submanifold convolution. `Voxelize` makes cells from points, and coarser cells from those.

    Args:
        filters: The number of output channels.
        kernel_size: The kernel's length along each axis, odd or even.
        strides: How many input cells one query cell spans along each axis.
        dilation_rate: The distance between the kernel's slots.
        activation: The activation function, which is applied last. By default there is none.
        use_bias: Whether to add `feature_bias` to the output.
        kernel_initializer: The initializer of `kernel`. The default is He's, for the number of
            slots that a scanned surface fills.
        bias_initializer: The initializer of `feature_bias`.
        kernel_regularizer: The regularizer of `kernel`.
        bias_regularizer: The regularizer of `feature_bias`.
        activity_regularizer: The regularizer of the output.
        kernel_constraint: The constraint on `kernel`.
        bias_constraint: The constraint on `feature_bias`.

    Call arguments:
        inputs: The list `[features, cells]`, optionally with `query_cells` last.
        row_splits: The `[B + 1]` row splits of packed cells.
        query_row_splits: The `[B + 1]` row splits of packed query cells.
        neighbors: A table from `VoxelNeighbors`. With it, `inputs` is only `features`.

    Input shape:
        `features` is `[N, Cin]`, `cells` is `[N, D]` and `query_cells` is `[M, D]`, for one cloud
        or for packed clouds. Any of them may be a `tf.RaggedTensor` `[B, None, ...]`. In a dense
        batch, each has a first axis `B`. Cells are integers that are distinct within each cloud,
        and a row with the coordinate `-2**31` is padding. `strides` above 1 need `query_cells`.

    Output shape:
        `[B, M, filters]` for a dense batch, and otherwise `[M, filters]`. Without query cells, `M`
        is `N`.

    Example:

    >>> points = np.random.rand(4, 100, 3).astype("float32")
    >>> fine = fx.layers.Voxelize(0.1)([points, np.ones((4, 100, 8), "float32")])
    >>> y = fx.layers.SparseConv(16, activation="relu")([fine.features, fine.cells])
    >>> coarse = fx.layers.Voxelize(2)(fine.cells)
    >>> y = fx.layers.SparseConv(32, 2, strides=2)([y, fine.cells, coarse.cells])
    >>> print(y.shape)
    (4, 100, 32)
    """

    transpose = False


@serializable
class SparseConvTranspose(_SparseConvolution):
    """Spreads the features of a grid's occupied cells over those of a finer grid.

    At each query cell, it gives what a dense transposed convolution would give if the empty cells
    held zeros. The features lie on `cells` and the output on `query_cells`, as in `SparseConv`. So
    to go back up from a strided `SparseConv`, swap the two sets of cells. The weights are `kernel`
    `[kernel_size ** D, Cin, filters]` and `feature_bias` `[filters]`.

    Args:
        filters: The number of output channels.
        kernel_size: The kernel's length along each axis, odd or even.
        strides: How many query cells one input cell spans along each axis.
        dilation_rate: The distance between the kernel's slots.
        activation: The activation function, which is applied last. By default there is none.
        use_bias: Whether to add `feature_bias` to the output.
        kernel_initializer: The initializer of `kernel`. The default is He's, for the number of
            slots that a scanned surface fills.
        bias_initializer: The initializer of `feature_bias`.
        kernel_regularizer: The regularizer of `kernel`.
        bias_regularizer: The regularizer of `feature_bias`.
        activity_regularizer: The regularizer of the output.
        kernel_constraint: The constraint on `kernel`.
        bias_constraint: The constraint on `feature_bias`.

    Call arguments:
        inputs: The list `[features, cells]`, optionally with `query_cells` last.
        row_splits: The `[B + 1]` row splits of packed cells.
        query_row_splits: The `[B + 1]` row splits of packed query cells.
        neighbors: A table from `VoxelNeighbors`, made with `transpose=True`. With it, `inputs` is
            only `features`.

    Input shape:
        The shapes are those of `SparseConv`.

    Output shape:
        `[B, M, filters]` for a dense batch, and otherwise `[M, filters]`. It has one row for each
        of `query_cells`.

    Example:

    >>> fine, coarse = np.array([[0, 0], [1, 0], [2, 3]]), np.array([[0, 0], [1, 1]])
    >>> y = fx.layers.SparseConvTranspose(8, 2, strides=2)([np.ones((2, 16)), coarse, fine])
    >>> print(y.shape)
    (3, 8)
    """

    transpose = True
