"""What decides the result of a training run, to tell one run from another."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_flexops.segmentation.sources import digest_of


@dataclass(frozen=True)
class Recipe:
    """Inputs count by what they hold, so they may be moved or renamed.

    Attributes:
        options: `train`'s, as JSON holds them.
        training, validation: the name and the digest of each input.
    """

    options: dict[str, Any]
    training: list[list[str]]
    validation: list[list[str]]

    @property
    def digest(self) -> str:
        contents = [[digest for _, digest in some] for some in (self.training, self.validation)]
        return digest_of([], (sorted(self.options.items()), contents))

    def difference(self, other: "Recipe") -> str | None:
        """What `other` has that this has not, in words that call it "it"."""
        return (
            option_difference(self.options, other.options)
            or _input_difference("trained", self.training, other.training)
            or _input_difference("validated", self.validation, other.validation)
        )


def as_options(**options: Any) -> dict[str, Any]:
    """The same for a tuple and a list, and for NumPy's numbers and Python's."""
    return json.loads(json.dumps(options, default=lambda value: np.asarray(value).tolist()))


def option_difference(ours: dict[str, Any], theirs: dict[str, Any]) -> str | None:
    for name, value in ours.items():
        if (other := theirs.get(name)) == value:
            continue
        if name == "init" and value and other:
            return "it started from another model than this --init"
        return f"it has {_spelled(name, other)}, and this run has {_spelled(name, value)}"
    return None


def _spelled(name: str, value: Any) -> str:
    option = f"--{name.replace('_', '-')}"
    if value is None or value is False or value == {}:
        return f"no {option}"
    if value is True or name == "init":
        return option
    if isinstance(value, dict):
        value = [f"{old}:{'+'.join(map(str, new))}" for old, new in value.items()]
    return f"{option} {(','.join(map(str, value)) or ',') if isinstance(value, list) else value}"


def _input_difference(verb: str, ours: list[list[str]], theirs: list[list[str]]) -> str | None:
    digests = [[digest for _, digest in some] for some in (ours, theirs)]
    if digests[0] == digests[1]:
        return None
    surplus = Counter(digests[0])
    surplus.subtract(digests[1])
    added = [name for name, digest in ours if surplus[digest] > 0]
    missing = [name for name, digest in theirs if surplus[digest] < 0]
    if changed := set(added) & set(missing):
        return f"it {verb} on {min(changed)} with other points, labels or settings"
    if missing:
        return f"it {verb} on {missing[0]}, and this run does not"
    if added:
        return f"this run is {verb} on {added[0]}, and it was not"
    return f"it {verb} on the same inputs in another order"
