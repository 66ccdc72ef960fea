"""The file from which a training run goes on.

It is an archive as `numpy.savez` writes one. The member `header` holds JSON with the format's
version and all but the arrays, which are numbered in the order of `Optimizer.state`. A change to
either, or to the state of a stream of crops, needs a new version.
"""

import io
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tf_flexops.segmentation import storage
from tf_flexops.segmentation.recipe import Recipe

VERSION = 1


@dataclass
class Position:
    """How far a run has come.

    Attributes:
        done: the share of the learning rate's schedule that lies behind it.
        preparing, training: the seconds before the first step began, and since then.
        losses: those of the steps since the last report.
        streams: the state of each replica's stream of crops.
    """

    step: int = 0
    done: float = 0.0
    preparing: float = 0.0
    training: float = 0.0
    losses: list[float] = field(default_factory=list)
    streams: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    recipe: Recipe
    position: Position
    arrays: list[np.ndarray]

    def encode(self) -> bytes:
        parts = {"recipe": vars(self.recipe), "position": asdict(self.position)}
        header = json.dumps({"flexops_checkpoint": VERSION, **parts}).encode()
        np.savez(file := io.BytesIO(), *self.arrays, header=np.frombuffer(header, np.uint8))
        return file.getvalue()


def read(path: Path) -> Checkpoint:
    foreign = f"{path} is not a checkpoint that `flexops train` wrote"
    if not storage.check_archive(path):
        raise ValueError(f"{foreign}, or is damaged")
    try:
        with np.load(path, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            if (version := header["flexops_checkpoint"]) == VERSION:
                arrays = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
                recipe, position = Recipe(**header["recipe"]), Position(**header["position"])
                return Checkpoint(recipe, position, arrays)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(foreign) from error
    raise ValueError(
        f"{path} is a checkpoint of format {version}, and this tf_flexops reads only format "
        f"{VERSION}; resume with the release that wrote it"
    )
