"""Turns class codes into labels, each of which allows one of a model's classes or several."""

import numbers
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

ClassMap = Mapping[int, int | Iterable[int]]
Renaming = dict[int, tuple[int, ...]]


def check_codes(name: str, codes: Iterable[int]) -> tuple[int, ...]:
    """Sorted, and each once."""
    listed = list(codes) if isinstance(codes, Iterable) else [codes]
    if not all(isinstance(code, numbers.Integral) and 0 <= code < 2**31 for code in listed):
        raise ValueError(f"{name} must hold whole class codes from 0 up, got {codes!r}")
    return tuple(sorted(set(map(int, listed))))


def check_map(class_map: ClassMap | None) -> Renaming:
    if not isinstance(class_map, Mapping | None):
        raise TypeError(f"map must be a dict of class codes, as in {{9: 1}}, got {class_map!r}")
    check_codes("map", class_map or ())
    return {int(old): check_codes("map", new) for old, new in (class_map or {}).items()}  # type: ignore[arg-type]


class Targets:
    """Label i is class i. Further labels stand for sets of classes, and -1 for none."""

    def __init__(self, classes: Sequence[int]) -> None:
        self.classes = tuple(classes)
        self._labels = {frozenset([code]): label for label, code in enumerate(classes)}

    def label(self, codes: Iterable[int]) -> int:
        known = frozenset(codes) & set(self.classes)
        return self._labels.setdefault(known, len(self._labels)) if known else -1

    def labels(self, codes: np.ndarray, renaming: Renaming) -> np.ndarray:
        present, places = np.unique(codes, return_inverse=True)
        found = [self.label(renaming.get(code, [code])) for code in present.tolist()]
        return np.array(found, np.int32)[places]

    @property
    def allowed(self) -> np.ndarray:
        """`[labels, classes]`, with 1 where a label allows a class."""
        return np.array([[c in codes for c in self.classes] for codes in self._labels], np.float32)
