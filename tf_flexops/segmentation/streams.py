"""An endless sequence of crops, whose place can be noted and found again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tf_flexops.segmentation.cropping import Crop, Cropper, View

_VIEWS = 8  # held at once, so memory does not grow with the data

MakeView = Callable[[np.random.Generator], View | None]


class Stream:
    """Mixes real crops with a share of generated ones.

    A view follows from the state of the generator before it, so the stream's own state is a few
    numbers, which JSON can hold.
    """

    def __init__(
        self,
        cropper: Cropper,
        real: MakeView,
        generated: MakeView,
        share: float,
        rng: np.random.Generator,
    ) -> None:
        self._mixers = [_Mixer(cropper, make, rng) for make in (real, generated)]
        self._share, self._owed, self._rng = share, 0.0, rng

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Crop:
        is_generated, self._owed = divmod(self._owed + self._share, 1)
        return self._mixers[int(is_generated)].crop()

    def state(self) -> dict[str, Any]:
        mixers = [mixer.state() for mixer in self._mixers]
        return {"rng": self._rng.bit_generator.state, "owed": float(self._owed), "mixers": mixers}

    def restore(self, state: dict[str, Any]) -> None:
        for mixer, saved in zip(self._mixers, state["mixers"], strict=True):
            mixer.restore(saved)
        self._rng.bit_generator.state, self._owed = state["rng"], state["owed"]


class _Slot(NamedTuple):
    """A view, the generator's state before it was made, and the number of crops taken from it."""

    view: View
    origin: Any
    used: int


class _Mixer:
    """Takes crops from several views, in rounds of a random order."""

    def __init__(self, cropper: Cropper, make: MakeView, rng: np.random.Generator) -> None:
        self._cropper, self._make, self._rng = cropper, make, rng
        self._slots: list[_Slot | None] = [None] * _VIEWS
        self._round: list[int] = []

    def crop(self) -> Crop:
        self._round = self._round or self._rng.permutation(_VIEWS).tolist()
        index = self._round.pop(0)
        slot = self._slots[index]
        while slot is None:
            slot = self._new_slot(0)
        is_last = slot.used + 1 == len(slot.view.centres)
        self._slots[index] = None if is_last else slot._replace(used=slot.used + 1)
        return self._cropper.crop(slot.view, slot.used, self._rng)

    def _new_slot(self, used: int) -> _Slot | None:
        origin = self._rng.bit_generator.state
        view = self._make(self._rng)
        # Another machine may round a restored view to fewer crops.
        return _Slot(view, origin, used) if view and used < len(view.centres) else None

    def state(self) -> dict[str, Any]:
        views = [slot and {"rng": slot.origin, "used": slot.used} for slot in self._slots]
        return {"round": list(self._round), "views": views}

    def restore(self, state: dict[str, Any]) -> None:
        self._round, self._slots = list(state["round"]), [None] * _VIEWS
        for index, saved in enumerate(state["views"]):
            if saved:
                self._rng.bit_generator.state = saved["rng"]
                self._slots[index] = self._new_slot(saved["used"])
