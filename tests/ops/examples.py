"""The examples of the described raw ops, by names such as "knn" and "knn-packed"."""

from tests.descriptions import RAW_OPS
from tf_flexops._library import raw_ops

OP_OF, EXAMPLES = {}, {}
for _op in RAW_OPS.values():
    for _variant, _example in _op.examples.items():
        _name = f"{_op.python_name.removeprefix('flexops_')}-{_variant}".rstrip("-")
        OP_OF[_name], EXAMPLES[_name] = _op, _example


def arrays(name):
    """The inputs that the example reads."""
    return {key: value for key, value in EXAMPLES[name].inputs.items() if value is not None}


def variable_arrays(name):
    """Those whose values decide no shape."""
    sizes = OP_OF[name].size_inputs.split()
    return {key: value for key, value in arrays(name).items() if key not in sizes}


def call(name, **changes):
    example = EXAMPLES[name]
    inputs = {key: [] for key in example.inputs} | arrays(name)
    return getattr(raw_ops, OP_OF[name].python_name)(**inputs | example.attributes | changes)
