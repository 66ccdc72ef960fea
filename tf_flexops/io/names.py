"""Matches other programs' spellings of an attribute's name."""

import re
from collections.abc import Collection


def stored_name(name: str, stored: Collection[str]) -> str | None:
    """The closest of the `stored` names that means `name`.

    >>> stored_name("return_number", ["scalar_Intensity", "scalar_ReturnNumber"])
    'scalar_ReturnNumber'
    """
    for form in (str, str.lower, _bare):
        for candidate in stored:
            if form(candidate) == form(name):
                return candidate
    return None


def _bare(name: str) -> str:
    # CloudCompare puts "scalar_" before the names in a PLY file.
    return re.sub("^scalar_|[ _]", "", name.lower())
