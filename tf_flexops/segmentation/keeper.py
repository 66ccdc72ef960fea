"""Writes a run's checkpoint and model, and replaces neither with the work of a shorter run."""

import itertools
import os
import warnings
from pathlib import Path
from typing import Any

from tf_flexops.io.replacing import checked_target, explained, remove_abandoned
from tf_flexops.models import LidarLabeller
from tf_flexops.segmentation import checkpoints, storage
from tf_flexops.segmentation.checkpoints import Checkpoint
from tf_flexops.segmentation.recipe import Recipe, option_difference

# In the provenance of a stopped run's model, the digest of its recipe.
STOPPED_RUN = "stopped_run"


class Keeper:
    """Only the chief has one.

    Attributes:
        earlier: the checkpoint to go on from, if any.
        kept_step: the step of this run that the checkpoint's file holds, or 0.
    """

    def __init__(self, out: Path, resume: bool, options: dict[str, Any]) -> None:
        """Finds what it can of the mistakes before the inputs are read, and changes no file."""
        storage.check_output(out, ".keras")
        self.out, self.path = out, out.with_suffix(".checkpoint")
        with explained("write", self.path):
            checked_target(self.path)
        self.earlier = checkpoints.read(self.path) if resume and self.path.exists() else None
        self.kept_step = self.earlier.position.step if self.earlier else 0
        self._is_failing = False
        if self.earlier:
            self._refuse(option_difference(options, self.earlier.recipe.options))

    def check(self, recipe: Recipe) -> None:
        if self.earlier:
            self._refuse(recipe.difference(self.earlier.recipe))

    def _refuse(self, difference: str | None) -> None:
        if difference:
            raise ValueError(
                f"cannot resume from {self.path}: {difference}. Give the same inputs and options, "
                "or leave out --resume to start again"
            )

    def begin(self) -> None:
        """Moves another run's checkpoint out of the way."""
        remove_abandoned(self.path.parent)
        if self.earlier or not self.path.exists():
            return
        names = (Path(f"{self.path}.{number}") for number in itertools.count(1))
        aside = next(name for name in names if not os.path.lexists(name))
        with explained("write", aside):
            self.path.rename(aside)
        warnings.warn(
            f"this run starts from the beginning, and the checkpoint of an earlier one is now "
            f"{aside}. To go on with that, rename it to {self.path.name} and add --resume",
            stacklevel=3,
        )

    def keep(self, checkpoint: Checkpoint) -> None:
        """A failure does not end the run, which may yet find room for its model."""
        try:
            storage.write_bytes(self.path, checkpoint.encode())
        except ValueError as error:
            if not self._is_failing:
                warnings.warn(f"{error}; training goes on, and will try again", stacklevel=2)
            self._is_failing = True
        else:
            self.kept_step, self._is_failing = checkpoint.position.step, False

    def save(self, model: LidarLabeller) -> Path:
        """Returns where the model went. The checkpoint goes once a finished model is safe."""
        is_stopped = STOPPED_RUN in model.provenance
        path = self._place_for_stopped(model) if is_stopped else self.out
        try:
            storage.save(model, path)
        except ValueError as error:
            if not self.kept_step:
                raise
            raise ValueError(f"{error}. {self.how_to_resume()}") from error
        if not is_stopped:
            with explained("remove", self.path):
                self.path.unlink(missing_ok=True)
        return path

    def how_to_resume(self) -> str:
        return f"With --resume, training goes on from step {self.kept_step:,} in {self.path}."

    def _place_for_stopped(self, model: LidarLabeller) -> Path:
        suffixes = (f".stopped-{number}.keras" for number in itertools.count(2))
        paths = map(self.out.with_suffix, itertools.chain([".keras", ".stopped.keras"], suffixes))
        return next(path for path in paths if not path.exists() or self._precedes(path, model))

    def _precedes(self, path: Path, model: LidarLabeller) -> bool:
        """Whether the file is from an earlier stop of the run that is now resumed."""
        if not self.earlier:
            return False
        try:
            theirs, ours = storage.load(path).provenance, model.provenance
        except ValueError:
            return False
        return theirs.get(STOPPED_RUN) == ours[STOPPED_RUN] and theirs["steps"] <= ours["steps"]
