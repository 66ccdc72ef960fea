"""What the layers with weights share."""

from typing import Any

from tf_flexops.layers._ragged import NeedsChannels


def check_channels(name: str, shape: Any, expected: int | None = None) -> int:
    """Returns the last dimension. Once it is `expected`, a graph may leave it unknown."""
    if len(shape) not in (2, 3):
        raise ValueError(f"{name} must have rank 2 or 3, got shape {shape}")
    if expected is None and not shape[-1]:
        raise ValueError(f"{name} must have a known last dimension above 0, got {shape}")
    if expected is not None and shape[-1] not in (None, expected):
        raise ValueError(
            f"{name} must have the last dimension {expected} that the layer was built for, "
            f"got {shape}"
        )
    return int(expected or shape[-1])


class WeightedLayer(NeedsChannels):
    """A layer that never lets its saved weights be dropped in silence."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._was_not_built = False

    def load_own_variables(self, store: Any) -> None:
        # Keras visits the layer again under a name that the file lacks, and would then forget
        # the failure and return a model with fresh weights.
        self._was_not_built |= not self.built and bool(store.keys())
        if self._was_not_built and not self.built:
            raise ValueError(
                f"{self.name} has saved weights, but was not built. Keras builds a subclassed "
                "model on dense float32 inputs. If yours needs ragged inputs or row splits, give "
                "it a `build` method that calls it on a small batch"
            )
        super().load_own_variables(store)
