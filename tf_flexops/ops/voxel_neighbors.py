"""The search for the cells under a sparse convolution's kernel."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._cells import as_cells
from tf_flexops.ops._clouds import as_splits
from tf_flexops.ops._options import check_flag, check_positive_int
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike


@layer_instead("fx.layers.VoxelNeighbors")
def voxel_neighbors(
    cells: TensorLike,
    kernel_size: int = 3,
    *,
    query_cells: TensorLike | None = None,
    stride: int = 1,
    dilation: int = 1,
    transpose: bool = False,
    skip_padding: bool = False,
    row_splits: TensorLike | None = None,
    query_row_splits: TensorLike | None = None,
) -> tf.Tensor:
    """Finds the occupied cells under a convolution's kernel, for each query cell.

    The kernel has `kernel_size ** D` slots. Slot `t`, counted in row-major order as a vector, has
    the offset `(t - (kernel_size - 1) // 2) * dilation`, and holds the row of the cell at
    `query * stride + offset`. Nothing wraps around at the ends of int32. Memory is linear in the
    number of cells, however far apart they are.

    Args:
        cells: Integers that fit in int32. One cloud `[N, D]`, a dense batch `[B, N, D]` or a
            `tf.RaggedTensor` `[B, None, D]`. Equal cells in one cloud raise
            `InvalidArgumentError` on the CPU, and a GPU takes the first of them.
        kernel_size: The kernel's length along each axis, odd or even.
        query_cells: The cells of the output, shaped like `cells` with `M` in place of `N`. They
            may repeat. By default they are `cells`.
        stride: How many cells one query cell spans along each axis.
        dilation: The distance between the kernel's slots.
        transpose: Whether a slot instead holds the cell with `cell * stride + offset == query`.
            `fx.sparse_conv` over that table is the transposed convolution.
        skip_padding: Whether a row with the coordinate `-2**31` is padding, which is nobody's
            neighbour and has no neighbours. `fx.voxelize` pads a dense batch in this way.
        row_splits: `[B + 1]`, if `cells` are several clouds packed into `[N, D]`.
        query_row_splits: The same for `query_cells`.

    Returns:
        int32 `[M, kernel_size ** D]`, with a first axis `B` for a dense batch. A slot whose cell is
        not occupied in the query's cloud is -1. For packed and ragged clouds, rows count through
        the whole batch.

    Example:

    >>> fx.voxel_neighbors([[0], [1], [3]]).numpy().tolist()
    [[-1, 0, 1], [0, 1, -1], [-1, 2, -1]]
    >>> fx.voxel_neighbors([[0], [1], [3]], 2, query_cells=[[0], [1]], stride=2).numpy().tolist()
    [[0, 1], [-1, 2]]
    """
    options = {
        "kernel_size": check_positive_int("kernel_size", kernel_size),
        "stride": check_positive_int("stride", stride),
        "dilation": check_positive_int("dilation", dilation),
        "transpose": check_flag("transpose", transpose),
        "skip_padding": check_flag("skip_padding", skip_padding),
    }
    [cells], splits = as_packed(row_splits, cells=cells)
    [queries], query_splits = as_packed(
        query_row_splits, "query_row_splits", query_cells=query_cells
    )
    cells = as_cells("cells", cells)
    if queries is None:
        if query_splits is not None:
            raise ValueError("query_row_splits needs query_cells, got none")
        queries, query_splits = cells, splits
    elif (splits is None) != (query_splits is None):
        given = "row_splits" if query_splits is None else "query_row_splits"
        raise ValueError(
            f"packed clouds need row_splits and query_row_splits, got only {given}. "
            "A RaggedTensor brings its own."
        )
    with shape_errors():
        return raw_ops.flexops_voxel_neighbors(
            cells,
            as_cells("query_cells", queries),
            as_splits("row_splits", splits),
            as_splits("query_row_splits", query_splits),
            packed=splits is not None,
            **options,
        )


tf.no_gradient("Flexops>VoxelNeighbors")
