"""Reads labelled inputs one at a time, and keeps a summary of each while its points are on disk."""

import dataclasses
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_flexops.models.labeller import HIGH_NOISE, LOW_NOISE
from tf_flexops.segmentation.augmentation import Piece
from tf_flexops.segmentation.inputs import expand
from tf_flexops.segmentation.scans import (
    USUAL_ATTRIBUTES,
    Input,
    Scan,
    is_path,
    listed,
    usable_rows,
)
from tf_flexops.segmentation.shelf import Shelf
from tf_flexops.segmentation.targets import ClassMap, Renaming, Targets, check_map
from tf_flexops.segmentation.units import Units, parse

_LONGEST_SILENCE = 15.0  # in seconds


@dataclass(frozen=True)
class Labelled:
    """A training input with settings of its own.

    Use it with `train` or `Crops` when the inputs come from surveys that define their classes
    differently or have different units.

    Args:
        input: An `fx.io.PointCloud`, or the path of a file or a folder.
        map: A dict that renames the classes of this input. With `{1: (1, 3, 4, 5)}`, a point of
            class 1 may be predicted as any of the four.
        units: The units of this input's coordinates, as in `classify`.
        weight: How often crops are drawn from this input, relative to another of the same size.

    Example:

    >>> cloud = fx.segmentation.generate_scene(seed=3, size=20)
    >>> merged = fx.segmentation.Labelled(cloud, map={3: 5, 4: 5})
    >>> list(fx.segmentation.Crops(merged).classes)
    [1, 2, 5, 6]
    """

    input: Input
    map: ClassMap | None = None
    units: str | None = None
    weight: float = 1.0


def labelled(inputs: Any) -> list[Labelled]:
    """One entry for each file or cloud. Those of a folder share its settings."""
    entries = []
    for item in listed(inputs):
        item = item if isinstance(item, Labelled) else Labelled(item)
        if not 0 < item.weight < np.inf:
            raise ValueError(f"weight must be finite and above 0, got {item.weight}")
        check_map(item.map)
        if item.units is not None:
            parse(item.units)
        entries += [dataclasses.replace(item, input=found) for found in expand([item.input])]
    return entries


def check_disjoint(training: Sequence[Labelled], validation: Sequence[Labelled]) -> None:
    def identity(item: Labelled) -> Any:
        path = item.input if is_path(item.input) else None
        return os.stat(path)[1:3] if path and os.path.exists(path) else id(item.input)

    trained = set(map(identity, training))
    for item in validation:
        if identity(item) in trained:
            name = item.input if is_path(item.input) else "an input"
            raise ValueError(f"{name} is given for both training and validation")


@dataclass(frozen=True)
class Source:
    """What is known of an input without its points.

    Attributes:
        digest: changes with anything in the input or its settings that training depends on.
        units: None if the positions stay as the input holds them.
        fields: all its attributes, as it names them.
        varies: for each attribute that was kept, in lower case, whether it has two values.
        codes: the classes that its points stand for.
        usable_codes: those of the points that are neither withheld nor far away.
    """

    name: str
    digest: str
    is_las: bool
    units: Units | None
    weight: float
    renaming: Renaming
    fields: tuple[str, ...]
    varies: dict[str, bool]
    codes: frozenset[int]
    usable_codes: frozenset[int]
    shelf: Shelf
    index: int

    def whole(self, attributes: Sequence[str], targets: Targets) -> Piece:
        """The points that take part. An attribute that the input lacks is NaN."""
        positions, kept, codes, used, noise = self.shelf.get(self.index)
        # A noise class that is renamed to a learned one is learned too.
        renamed = [old for old, new in self.renaming.items() if set(new) & set(targets.classes)]
        used &= np.isin(noise, [0, *targets.classes, *renamed])
        values = np.full((len(codes), len(attributes)), np.nan, np.float32)
        for column, name in zip(values.T, map(str.lower, attributes), strict=True):
            if name in self.varies:
                column[:] = kept[:, list(self.varies).index(name)]
        return Piece(positions, values, targets.labels(codes, self.renaming)).of(used)


class Reader:
    """Makes sources. The points of all of them are gone once `shelf` is closed.

    Args:
        attributes: those to keep; by default the usual ones.
        in_metres: converts the positions.
        report: is told now and then how far the reading is.
    """

    def __init__(
        self,
        label: str,
        class_map: ClassMap | None,
        units: str | None,
        columns: Sequence[str] | None,
        attributes: Sequence[str] | None,
        in_metres: bool = True,
        report: Callable[[str], None] = lambda _: None,
    ) -> None:
        if units is not None:
            parse(units)
        self.label, self._renaming = label, check_map(class_map)
        self._units, self._columns = units, columns
        self._in_metres, self._report = in_metres, report
        wanted = USUAL_ATTRIBUTES if attributes is None else listed(attributes)
        self._attributes = list({name.lower(): name for name in wanted}.values())
        self.shelf = Shelf()

    def read(self, inputs: Sequence[Labelled]) -> tuple[list[Source], list[str]]:
        """Returns the sources, and what is wrong with each of the other inputs."""
        sources, failures, last_report = [], [], time.monotonic()
        for count, item in enumerate(inputs, 1):
            try:
                arrays, facts = self._read(item)
            except ValueError as error:
                failures.append(str(error))
                continue
            # A full disk is no fault of this input, so it ends the run.
            sources.append(Source(**facts, shelf=self.shelf, index=self.shelf.put(arrays)))
            del arrays
            if time.monotonic() - last_report >= _LONGEST_SILENCE:
                self._report(f"Read {count:,} of {len(inputs):,} inputs.")
                last_report = time.monotonic()
        return sources, failures

    def _read(self, item: Labelled) -> tuple[list[np.ndarray], dict[str, Any]]:
        scan = Scan.read(item.input, item.units or self._units, self._columns)
        renaming = self._renaming | check_map(item.map)
        withheld = scan.flagged([LOW_NOISE, HIGH_NOISE])
        codes = np.where(withheld, -1, scan.codes(self.label))
        positions, units = scan.cloud.positions, None
        if self._in_metres:
            positions, units = scan.in_metres(), scan.units
            if units.mercator is not None:  # a projection for each file would add up
                units = dataclasses.replace(units, mercator=True)
        usable = ~withheld & usable_rows(positions)
        noise = np.zeros(len(codes), np.uint8)
        noise[scan.flagged([HIGH_NOISE], self.label)] = LOW_NOISE
        noise[scan.flagged([LOW_NOISE], self.label)] = HIGH_NOISE
        names = [name for name in self._attributes if scan.stored_name(name)]
        values = scan.attributes(names)
        varies = {n.lower(): bool(np.any(scan.column(n) != scan.column(n)[:1])) for n in names}

        def meanings(of: np.ndarray) -> frozenset[int]:
            present = np.unique(of[of >= 0]).tolist()
            return frozenset(new for old in present for new in renaming.get(old, (old,)))

        settings = scan.is_las, str(units), float(item.weight), sorted(renaming.items()), varies
        return [positions, values, codes, usable, noise], {
            "name": str(scan.path),
            # Of the positions as they are stored, which no machine rounds in its own way.
            "digest": digest_of([scan.cloud.positions, values, codes, usable, noise], settings),
            "is_las": scan.is_las,
            "units": units,
            "weight": item.weight,
            "renaming": renaming,
            "fields": tuple(scan.cloud.attributes),
            "varies": varies,
            "codes": meanings(codes),
            "usable_codes": meanings(codes[usable]),
        }


def digest_of(arrays: Iterable[np.ndarray], settings: object = None) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]
