"""The raw ops that attention is made of. Each one's gradient is made of the others.

`values` are `[..., N, G, C]` of any float type. All else is float32, or float64 if they are.
Whatever belongs to the edges has the shape of the indices, and one more axis.
"""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._lists import Lists, flagged_lists_of


def reshaped(tensor: tf.Tensor, axes: int, *sizes: int | tf.Tensor) -> tf.Tensor:
    """Replaces the last few axes."""
    return tf.reshape(tensor, shape_ending(tensor, axes, *sizes))


def points_of(values: tf.Tensor) -> tf.Tensor:
    """`[..., N, 0]`, for the ops that only need to know how many points there are."""
    return tf.zeros(shape_ending(values, 2, 0))


def shape_ending(tensor: tf.Tensor, axes: int, *sizes: int | tf.Tensor) -> list[int] | tf.Tensor:
    """The tensor's shape with its last few axes replaced. Python numbers cost no op."""
    if tensor.shape.is_fully_defined() and all(isinstance(size, int) for size in sizes):
        return [*tensor.shape[:-axes], *sizes]
    ending = [tf.cast(size, tf.int64) for size in sizes]
    return tf.concat([tf.shape(tensor, tf.int64)[:-axes], ending], 0)


def grouped_dots(values: tf.Tensor, lists: Lists, rows: tf.Tensor) -> tf.Tensor:
    """For each edge and group, the dot product of its point and its row of `[..., M, G, C]`."""
    return raw_ops.flexops_grouped_dots(values, **lists.flagged_inputs(), rows=rows)


def grouped_sum(values: tf.Tensor, lists: Lists, weights: tf.Tensor) -> tf.Tensor:
    """The sums `[..., M, G, C]` over each list, with a weight for each edge and group."""
    return raw_ops.flexops_grouped_sum(values, **lists.flagged_inputs(), weights=weights)


def list_softmax(points: tf.Tensor, lists: Lists, logits: tf.Tensor) -> tf.Tensor:
    return raw_ops.flexops_list_softmax(points, **lists.flagged_inputs(), logits=logits)


def list_outer(points: tf.Tensor, lists: Lists, left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """The sums `[..., M, P, Q]` over each list of the outer products of its edges' vectors."""
    return raw_ops.flexops_list_outer(points, **lists.flagged_inputs(), left=left, right=right)


def list_product(
    points: tf.Tensor, lists: Lists, left: tf.Tensor, matrices: tf.Tensor
) -> tf.Tensor:
    """Multiplies each edge's vector by its row's matrix, out of `[..., M, P, Q]`."""
    return raw_ops.flexops_list_product(
        points, **lists.flagged_inputs(), left=left, matrices=matrices
    )


def _spread(rows: tf.Tensor, lists: Lists, weights: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    inverse = lists.inverse(points_of(like), by_slot=True).as_inverse_inputs()
    return raw_ops.flexops_grouped_sum_transpose(
        rows, **lists.flagged_inputs(), weights=weights, **inverse, T=like.dtype
    )


def _softmax_grad(
    points: tf.Tensor, lists: Lists, weights: tf.Tensor, grad: tf.Tensor
) -> tf.Tensor:
    return raw_ops.flexops_list_softmax_grad(
        points, **lists.flagged_inputs(), weights=weights, weights_grad=grad
    )


@gradient_of("Flexops>GroupedDots")
def _dots_gradient(op: Op) -> Gradients:
    values, lists, grad, grads = op.inputs.values, flagged_lists_of(op), op.upstream.dots, {}
    if op.wants("values"):
        grads["values"] = _spread(op.inputs.rows, lists, grad, values)
    if op.wants("rows"):
        grads["rows"] = grouped_sum(values, lists, grad)
    return grads


@gradient_of("Flexops>GroupedSum")
def _sum_gradient(op: Op) -> Gradients:
    values, lists, grad, grads = op.inputs.values, flagged_lists_of(op), op.upstream.rows, {}
    if op.wants("values"):
        grads["values"] = _spread(grad, lists, op.inputs.weights, values)
    if op.wants("weights"):
        grads["weights"] = grouped_dots(values, lists, grad)
    return grads


@gradient_of("Flexops>GroupedSumTranspose")
def _transpose_gradient(op: Op) -> Gradients:
    lists, grad = flagged_lists_of(op), op.upstream.values
    return {
        "rows": grouped_sum(grad, lists, op.inputs.weights),
        "weights": grouped_dots(grad, lists, op.inputs.rows),
    }


@gradient_of("Flexops>ListSoftmax")
def _softmax_gradient(op: Op) -> Gradients:
    points, lists = op.inputs.points, flagged_lists_of(op)
    return {"logits": _softmax_grad(points, lists, op.outputs.weights, op.upstream.weights)}


@gradient_of("Flexops>ListSoftmaxGrad")
def _softmax_grad_gradient(op: Op) -> Gradients:
    points, lists, upstream = op.inputs.points, flagged_lists_of(op), op.upstream.logits_grad
    weights, grad = op.inputs.weights, op.inputs.weights_grad
    ones = tf.ones_like(weights[..., :1])

    def mean(edges: tf.Tensor) -> tf.Tensor:
        """Each list's weighted mean, at each of its edges."""
        return list_product(points, lists, ones, list_outer(points, lists, ones, weights * edges))

    weights_grad = upstream * (grad - mean(grad)) - grad * mean(upstream)
    return {
        "weights": tf.where(tf.expand_dims(lists.indices >= 0, -1), weights_grad, 0),
        "weights_grad": _softmax_grad(points, lists, weights, upstream),
    }


@gradient_of("Flexops>ListOuter")
def _outer_gradient(op: Op) -> Gradients:
    points, lists, grad = op.inputs.points, flagged_lists_of(op), op.upstream.matrices
    return {
        "left": list_product(points, lists, op.inputs.right, tf.linalg.matrix_transpose(grad)),
        "right": list_product(points, lists, op.inputs.left, grad),
    }


@gradient_of("Flexops>ListProduct")
def _product_gradient(op: Op) -> Gradients:
    points, lists, grad = op.inputs.points, flagged_lists_of(op), op.upstream.right
    return {
        "left": list_product(points, lists, grad, tf.linalg.matrix_transpose(op.inputs.matrices)),
        "matrices": list_outer(points, lists, op.inputs.left, grad),
    }
