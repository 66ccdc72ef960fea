"""Prints how each absurd request ends, and after how long, in a process with a memory cap."""

import json
import resource
import time

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from tf_flexops._library import raw_ops

CAP = 8 * 10**9
LARGEST = 2**31 - 1
POINT, PIXEL = np.zeros((1, 3), np.float32), np.zeros((1, 1, 1, 1), np.float32)
OUTPUT = rf"an output of shape .* needs \d+ bytes, and this process is limited to {CAP} "
SCRATCH = rf"scratch space needs \d+ bytes beside .* limited to {CAP} "
UNADDRESSABLE = "too large to address"

# Each request, and the message that refuses it.
REQUESTS = {
    "k": (lambda: fx.knn(POINT, LARGEST), OUTPUT),
    "k, two outputs": (lambda: fx.knn(POINT, 11 * 10**8), "beside the call's other 4400000000,"),
    "k, many points": (lambda: fx.knn(np.zeros((2**17, 3)), LARGEST), UNADDRESSABLE),
    "k of the 2018 op": (lambda: fx.compat.user_ops.knn_bruteforce(POINT[None], LARGEST), OUTPUT),
    "k of normals": (lambda: fx.estimate_normals(POINT, LARGEST), OUTPUT),
    "k of interpolation": (lambda: fx.knn_interpolate(POINT, POINT, POINT, LARGEST), OUTPUT),
    "k of density": (lambda: fx.inverse_density_sample(POINT, 1, seed=[0, 0], k=LARGEST), OUTPUT),
    "farthest samples": (lambda: fx.farthest_point_sample(POINT, LARGEST), OUTPUT),
    "density samples": (lambda: fx.inverse_density_sample(POINT, LARGEST, seed=[0, 0]), OUTPUT),
    "depth": (lambda: fx.one_hot([0], LARGEST), OUTPUT),
    "depth of 2^62": (lambda: fx.one_hot([0], 2**62), UNADDRESSABLE),
    "size": (lambda: fx.resize(PIXEL, (10**9, 10**9)), UNADDRESSABLE),
    "addressable size": (lambda: fx.resize(PIXEL, (10**5, 10**5)), OUTPUT),
    "scales": (lambda: fx.resize(PIXEL, scales=(1e9, 1e9)), UNADDRESSABLE),
    "scratch of a resize": (lambda: fx.resize(PIXEL > 0, (LARGEST, 1), method="nearest"), SCRATCH),
    "scratch of voxels": (lambda: raw_ops.flexops_voxel_means(POINT[:, :0], [0], 2**28), SCRATCH),
    "lists of width 0": (lambda: fx.flex_pool(POINT, tf.zeros((LARGEST, 0), tf.int32)), OUTPUT),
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
