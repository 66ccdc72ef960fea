"""One description of each raw op and each public function, for the tests that apply to them all.

Every file here whose name has no leading underscore holds a list named `DESCRIPTIONS`, and is found
automatically. `_schema.py` explains the fields, and `grouping.py` is a small file to start from.

No file here may import tf_flexops or run a TensorFlow op when it is imported. The fuzzer reads them
in a process that loads another build of the library, and sets its own number of threads.
"""

import importlib
import pkgutil

from tests.descriptions._schema import Function, RawOp


def by_name(pairs):
    found = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"{name} is described twice")
        found[name] = value
    return dict(sorted(found.items()))


def discover(kind):
    files = [file.name for file in pkgutil.iter_modules(__path__) if not file.name.startswith("_")]
    lists = [importlib.import_module(f"{__name__}.{file}").DESCRIPTIONS for file in files]
    return by_name((op.name, op) for ops in lists for op in ops if isinstance(op, kind))


RAW_OPS = discover(RawOp)
FUNCTIONS = discover(Function)
