"""Prints how each absurd request ends, and after how long, in a process with a memory cap."""

import json
import resource
import time
from functools import partial
from operator import attrgetter

import tensorflow as tf

import tf_flexops as fx
from tests.descriptions import FUNCTIONS, RAW_OPS
from tests.descriptions._examples import CAP, POINT
from tf_flexops._library import raw_ops

_CALLABLES = [(attrgetter(name)(fx), function) for name, function in FUNCTIONS.items()]
_CALLABLES += [(getattr(raw_ops, op.python_name), op) for op in RAW_OPS.values()]
# Each request, and the message that refuses it.
REQUESTS = {
    f"{description.name}-{label}": (partial(function, **arguments), message)
    for function, description in _CALLABLES
    for label, (arguments, message) in description.absurd.items()
}


def main():
    tf.config.set_visible_devices([], "GPU")
    # Each thread takes address space.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    endings = {}
    for name, (request, _) in REQUESTS.items():
        start, message = time.monotonic(), "no error"
        try:
            request()
        except (ValueError, tf.errors.OpError) as error:
            message = str(error)
        endings[name] = message, time.monotonic() - start
    assert fx.knn(POINT, 1).indices == [[0]]
    print(json.dumps(endings))


if __name__ == "__main__":
    main()
