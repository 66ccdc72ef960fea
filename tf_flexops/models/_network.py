"""What the networks share: arguments, encoder, unlabelled points, export."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flexops.layers._base import Shape, count_clouds
from tf_flexops.layers._ragged import NeedsChannels, as_ragged
from tf_flexops.models._blocks import Encoder
from tf_flexops.models._export import write_saved_model
from tf_flexops.models._pyramid import Pyramid, Scale
from tf_flexops.models._unequal_clouds import (
    UnequalClouds,
    is_unequal,
    ragged_inputs,
    ragged_targets,
)
from tf_flexops.ops._clouds import as_points, is_real
from tf_flexops.ops._options import check_number, check_positive_int
from tf_flexops.ops._ordering import spatial_order
from tf_flexops.ops._shapes import one_for_each_row
from tf_flexops.ops.grouping import group


class PointModel(NeedsChannels, UnequalClouds):
    """A model called on the positions and features of a dense, packed or ragged batch."""

    def __init__(self, num_classes: int, widths: Sequence[int], k: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = check_positive_int("num_classes", num_classes)
        if not isinstance(widths, Sequence) or not widths:
            raise ValueError(f"widths must list the channels of each scale, got {widths!r}")
        self.widths = tuple(check_positive_int("widths", width) for width in widths)
        self.k = check_positive_int("k", k)
        self._position_type = "float32"
        self._has_seen_unequal_clouds = False

    def build(self, input_shape: Any) -> None:
        positions, features, _ = self._unpack(input_shape)
        if len(positions) not in (2, 3) or positions[-1] != 3:
            raise ValueError(f"positions must have shape {_shapes(3)}, got {positions}")
        if len(features) not in (2, 3) or not features[-1]:
            raise ValueError(
                f"features must have shape {_shapes('C')}, with C known and above 0, got "
                f"{features}; for points with no attributes, give ones"
            )
        self.channels = features[-1]
        with tf.init_scope():  # one point builds every layer
            self.call([tf.zeros((1, 1, 3)), tf.zeros((1, 1, self.channels))])

    def _unpack(self, inputs: Any) -> list[Any]:
        return self.unpack(inputs, "positions", "features", optional="row_splits")

    def call(self, inputs: Any, row_splits: tf.Tensor | None = None) -> Any:
        positions, features, listed_splits = self._unpack(inputs)
        if listed_splits is not None and row_splits is not None:
            raise ValueError("give row_splits either as the third input or as a keyword, got both")
        row_splits = row_splits if listed_splits is None else listed_splits
        is_ragged = isinstance(positions, tf.RaggedTensor)
        if row_splits is None and not is_ragged:
            if isinstance(features, tf.RaggedTensor):
                raise ValueError("ragged features need ragged positions, got dense ones")
            return self._compute_logits(*self._checked(positions, features, [None, None]), None)
        clouds, features = ragged_inputs(positions, features, row_splits)
        packed = self._checked(clouds.values, features.values, [None])
        self._has_seen_unequal_clouds = True
        self._stop_using_xla()
        logits = self._compute_logits(*packed, clouds.row_splits)
        return clouds.with_values(logits) if is_ragged and self._labels_each_point else logits

    def _compute_logits(
        self, positions: tf.Tensor, features: tf.Tensor, row_splits: tf.Tensor | None
    ) -> tf.Tensor:
        """Takes a dense batch, or a packed one with its row splits."""
        raise NotImplementedError

    def _checked(
        self, positions: tf.Tensor, features: tf.Tensor, rows: list[None]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        positions = as_points("positions", positions)
        self._position_type = positions.dtype.name
        for name, tensor, size in (
            ("positions", positions, 3),
            ("features", features, self.channels),
        ):
            if not tensor.shape.is_compatible_with([*rows, size]):
                raise ValueError(f"{name} must have shape {_shapes(size)}, got {tensor.shape}")
        demand = "features must have one row for each of positions"
        features = one_for_each_row(demand, features, positions, channels=True)
        return positions, tf.cast(features, self.compute_dtype)

    def compute_output_shape(
        self, input_shape: Any, row_splits_shape: Shape | None = None
    ) -> Shape:
        positions, _, listed_splits = self._unpack(input_shape)
        if self._labels_each_point or len(positions) == 3:
            rows = positions[:-1] if self._labels_each_point else positions[:1]
            return (*rows, self.num_classes)
        return (count_clouds(listed_splits or row_splits_shape or (None,)), self.num_classes)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        loss = super().compute_loss(x, *self._labelled(x, y, y_pred, sample_weight), training)
        return tf.reduce_sum(loss)  # with no rows, Keras gives an empty tensor

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(x, *self._labelled(x, y, y_pred, sample_weight))

    def _labelled(self, x: Any, labels: Any, logits: Any, weights: Any) -> tuple[Any, Any, Any]:
        """Picks the rows that count. Zero weights would not do: most metrics ignore them."""
        if labels is None:
            return labels, logits, weights
        positions = x[0] if x is not None and self._labels_each_point else None
        if self._labels_each_point and (is_unequal(x) or isinstance(logits, tf.RaggedTensor)):
            clouds = as_ragged("logits", logits, None) if x is None else ragged_inputs(*x)[0]
            parts = *ragged_targets(clouds, labels, weights), logits, positions
            labels, weights, logits, positions = (
                part.values if isinstance(part, tf.RaggedTensor) else part for part in parts
            )
        labels, logits = tf.convert_to_tensor(labels), tf.convert_to_tensor(logits)
        rank = len(logits.shape) - 1
        if len(labels.shape) > rank and labels.shape[-1] != 1:
            counted = tf.reduce_any(labels != 0, -1)  # as `one_hot` encodes -1
        else:
            counted = tf.reshape(tf.cast(labels, tf.float32) >= 0, tf.shape(logits)[:-1])
        if positions is not None:
            counted &= is_real(positions)[..., 0]
        rows = tf.where(counted)
        if weights is not None:
            weights = tf.convert_to_tensor(weights)
            weights = tf.gather_nd(weights, rows[:, : len(weights.shape)])
        return tf.gather_nd(labels, rows), tf.gather_nd(logits, rows), weights

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Exports the model for any number of clouds and points.

        The `serve` endpoint takes the list `[positions, features]` of a dense batch. If the model
        has ever been called on a packed or a ragged batch, it takes both of those too. The
        positions have the type that they had in the last call, or float32 in a model just loaded.
        The arguments are those of `keras.Model.export`, but `input_signature` may hold a
        `tf.RaggedTensorSpec`.
        """
        signatures = [input_signature]
        if input_signature is None and self.built:
            signatures = self._signatures()
        specs = keras.tree.flatten(signatures)
        if format == "tf_saved_model" and any(isinstance(x, tf.RaggedTensorSpec) for x in specs):
            write_saved_model(self, filepath, signatures, verbose is not False, **kwargs)
        else:
            super().export(filepath, format, verbose, signatures[0], **kwargs)

    def _signatures(self) -> list[Any]:
        """Keras would fix N to that of the first call."""
        inputs = (
            ("positions", 3, self._position_type),
            ("features", self.channels, self.variable_dtype),
        )
        dense = [tf.TensorSpec((None, None, size), dtype, name) for name, size, dtype in inputs]
        if not self._has_seen_unequal_clouds:
            return [[dense]]
        ragged = [tf.RaggedTensorSpec(spec.shape, spec.dtype, ragged_rank=1) for spec in dense]
        packed = [tf.TensorSpec(spec.shape[1:], spec.dtype, spec.name) for spec in dense]
        return [[dense], [ragged], [[*packed, tf.TensorSpec([None], tf.int64, "row_splits")]]]

    @property
    def _default_save_signature(self) -> Any:
        # Every export traces this, and Keras makes it of floats in the shapes of the first call.
        return None if self._has_seen_unequal_clouds else super()._default_save_signature

    def get_build_config(self) -> Any:
        config = super().get_build_config()
        return config | {"unequal_clouds": True} if self._has_seen_unequal_clouds else config

    def build_from_config(self, config: dict[str, Any]) -> None:
        config = dict(config or {})
        self._has_seen_unequal_clouds = config.pop("unequal_clouds", False)
        super().build_from_config(config)

    def get_config(self) -> dict[str, Any]:
        own = ("num_classes", "widths", "k")
        return super().get_config() | {name: getattr(self, name) for name in own}


class Network(PointModel):
    """A `PointModel` that encodes each cloud on a pyramid of farthest-point samples."""

    def __init__(
        self,
        num_classes: int,
        widths: Sequence[int],
        k: int,
        length_scale: float | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, widths, k, **kwargs)
        self.length_scale = None
        if length_scale is not None:
            self.length_scale = check_number("length_scale", length_scale)
            if not 0 < self.length_scale < math.inf:
                raise ValueError(f"length_scale must be finite and above 0, got {length_scale}")
        self.pyramid = Pyramid(len(self.widths), self.k, self.length_scale)
        self.encoder = Encoder(self.widths, dtype=self.dtype_policy)

    def encode(
        self, inputs: Any, row_splits: tf.Tensor | None = None
    ) -> tuple[list[tf.Tensor], list[Scale], tf.Tensor]:
        """Returns each scale's features and points, and the order in which it holds the input."""
        order = spatial_order(inputs[0], row_splits).order
        return *self._encode_in_order(inputs, order, row_splits), order

    def _encode_in_order(
        self, inputs: Any, order: tf.Tensor, row_splits: tf.Tensor | None
    ) -> tuple[list[tf.Tensor], list[Scale]]:
        """`order` is spatial, since gathering from shuffled points costs several times as much."""
        positions, features = inputs
        features = tf.where(is_real(positions), tf.cast(features, self.compute_dtype), 0)
        scales = self.pyramid(group(positions, order), row_splits=row_splits)
        return self.encoder((group(features, order), scales)), scales

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"length_scale": self.length_scale}


def _shapes(size: int | str) -> str:
    return (
        f"[B, N, {size}], or [B, None, {size}] with ragged_rank=1, or [P, {size}] with row_splits"
    )
