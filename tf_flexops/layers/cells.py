"""The layers that make the cells of a sparse grid, and search among them."""

from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer, Shape, serializable
from tf_flexops.ops._options import check_flag, check_number, check_positive_int
from tf_flexops.ops.voxel_neighbors import voxel_neighbors
from tf_flexops.ops.voxelize import VoxelGrid, voxelize
from tf_flexops.ops.voxels import check_voxel_size


class _Absent(keras.KerasTensor):
    """Holds the place of None, which a functional model cannot record as a layer's output."""


@serializable
class Voxelize(FlexopsLayer):
    """Turns points into the occupied cells of a grid, or cells into those of a coarser grid.

    It works as `fx.voxelize` does, and gives what `SparseConv` takes. For the query cells of a
    strided layer, give it cells, with the stride as `voxel_size`. To get from cells back to the
    points, give `Group` the cells' features and `inverse`.

    Only in a dense batch are the sizes of the output known in advance, so Keras runs any other
    model that holds this layer without XLA.

    Args:
        voxel_size: The length of a cell's edge, in the units of the input.

    Call arguments:
        inputs: `points`, or the list `[points, features]` to average features too.
        row_splits: The `[B + 1]` row splits of packed clouds.

    Input shape:
        `points` is `[N, D]` and `features` is `[N, C]`, for one cloud or for packed clouds. Either
        may be a `tf.RaggedTensor` `[B, None, ...]`. In a dense batch, both have a first axis `B`.
        `points` may be integer cells.

    Output shape:
        An `fx.VoxelGrid` tuple for `V` cells in all. It holds the int32 `cells` `[V, D]`, the mean
        `points` `[V, D]`, the mean `features` `[V, C]` or None, the row of each input point's cell
        as `inverse` `[N]`, and the cells' `row_splits` `[B + 1]`, which are None unless the clouds
        are packed or ragged. A dense batch keeps its first two axes, and is filled with padding.

    Example:

    >>> grid = fx.layers.Voxelize(1.0)(np.array([[2.5], [-0.5], [2.0], [3.0]]))
    >>> grid.cells.numpy().tolist(), grid.inverse.numpy().tolist()
    ([[2], [-1], [3]], [0, 1, 0, 2])
    >>> fx.layers.Voxelize(2)(grid.cells).cells.numpy().tolist()
    [[1], [-1]]
    """

    def __init__(self, voxel_size: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.voxel_size = check_number("voxel_size", voxel_size)
        check_voxel_size(self.voxel_size)
        self.supports_jit = False
        # Whether its symbolic calls gave row splits, and whether its calls had dense batches.
        self._declared_splits: frozenset[bool] = frozenset()
        self._batched: frozenset[bool] = frozenset()

    def call(self, inputs: Any, row_splits: tf.Tensor | None = None) -> VoxelGrid:
        points, features = self.unpack(inputs, "points", optional="features")
        if features is not None:
            features = self.to_compute_type(features)
        grid = voxelize(points, self.voxel_size, features=features, row_splits=row_splits)
        self._batched |= {grid.cells.shape.rank == 3}
        self.supports_jit = self._batched == {True}
        return grid

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> VoxelGrid:
        grid: VoxelGrid = super().compute_output_spec(*args, **kwargs)
        self._declared_splits |= {grid.row_splits is not None}
        return VoxelGrid(*(_Absent((0,)) if part is None else part for part in grid))

    def __call__(self, *args: Any, **kwargs: Any) -> VoxelGrid:
        parts = super().__call__(*args, **kwargs)
        grid = VoxelGrid(*(None if isinstance(part, _Absent) else part for part in parts))
        if grid.row_splits is not None and self._declared_splits == {False}:
            # The model has no place for the row splits, and would take the clouds for one.
            raise ValueError(
                "Voxelize got ragged points, but its model was made with dense ones. Give it a "
                "keras.Input with ragged=True, or the values and row splits from fx.layers.Pack"
            )
        return grid

    def compute_output_shape(
        self, inputs_shape: Any, row_splits_shape: Shape | None = None
    ) -> VoxelGrid:
        points, features = self.unpack(inputs_shape, "points", optional="features")
        rows = tuple(points[:2]) if len(points) == 3 else (None,)
        cells, features = (*rows, points[-1]), features and (*rows, features[-1])
        return VoxelGrid(cells, cells, features, tuple(points[:-1]), row_splits_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"voxel_size": self.voxel_size}


@serializable
class VoxelNeighbors(FlexopsLayer):
    """Finds the occupied cells under a convolution's kernel, for each query cell.

    It works as `fx.voxel_neighbors` does with `skip_padding=True`. `SparseConv` searches by itself,
    so use this layer only to share one table among several layers in eager execution, or to pool
    over the kernel with `FlexPool`.

    Args:
        kernel_size: The kernel's length along each axis.
        strides: How many cells one query cell spans along each axis.
        dilation_rate: The distance between the kernel's slots.
        transpose: Whether to give the table of `SparseConvTranspose`.

    Call arguments:
        inputs: `cells`, or the list `[cells, query_cells]`, which `strides` above 1 need.
        row_splits: The `[B + 1]` row splits of packed cells.
        query_row_splits: The `[B + 1]` row splits of packed query cells.

    Input shape:
        `cells` are integers. They are `[N, D]` for one cloud or for packed clouds, `[B, N, D]` for
        a dense batch, or a `tf.RaggedTensor` `[B, None, D]`. `query_cells` is the same with `M` in
        place of `N`. A row with the coordinate `-2**31` is padding.

    Output shape:
        int32 `[B, M, kernel_size ** D]` for a dense batch, and otherwise `[M, kernel_size ** D]`.
        Without query cells, `M` is `N`. An empty slot is -1.

    Example:

    >>> fx.layers.VoxelNeighbors()(np.array([[0], [1], [3]])).numpy().tolist()
    [[-1, 0, 1], [0, 1, -1], [-1, 2, -1]]
    """

    def __init__(
        self,
        kernel_size: int = 3,
        strides: int = 1,
        dilation_rate: int = 1,
        transpose: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_size = check_positive_int("kernel_size", kernel_size)
        self.strides = check_positive_int("strides", strides)
        self.dilation_rate = check_positive_int("dilation_rate", dilation_rate)
        self.transpose = check_flag("transpose", transpose)

    def call(
        self,
        inputs: Any,
        row_splits: tf.Tensor | None = None,
        query_row_splits: tf.Tensor | None = None,
    ) -> tf.Tensor:
        cells, query_cells = self.unpack(inputs, "cells", optional="query_cells")
        return search_for(self, cells, query_cells, row_splits, query_row_splits)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        cells, query_cells = self.unpack(input_shape, "cells", optional="query_cells")
        return (*(query_cells or cells)[:-1], cells[-1] and self.kernel_size ** cells[-1])

    def get_config(self) -> dict[str, Any]:
        own = ("kernel_size", "strides", "dilation_rate", "transpose")
        return super().get_config() | {name: getattr(self, name) for name in own}


def search_for(
    layer: FlexopsLayer, cells: Any, query_cells: Any, row_splits: Any, query_row_splits: Any
) -> tf.Tensor:
    """The table of a layer that has the four attributes of `VoxelNeighbors`."""
    if query_cells is None and layer.strides > 1:
        which = "the finer cells" if layer.transpose else f"Voxelize({layer.strides})(cells).cells"
        raise ValueError(
            f"{type(layer).__name__} with strides above 1 needs query_cells, such as {which}, last "
            "in its list of inputs"
        )
    return voxel_neighbors(
        cells,
        layer.kernel_size,
        query_cells=query_cells,
        stride=layer.strides,
        dilation=layer.dilation_rate,
        transpose=layer.transpose,
        skip_padding=True,
        row_splits=row_splits,
        query_row_splits=query_row_splits,
    )
