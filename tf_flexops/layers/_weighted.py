"""What the layers with weights share."""

from typing import Any

from tf_flexops.layers._ragged import NeedsChannels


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
