load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@tensorflow//:version.bzl", "TF_MINOR_VERSION")

# The name carries the TensorFlow version, which Python checks before it loads the file.
LIBRARY = "libflexops_tf%s.so" % TF_MINOR_VERSION

cc_binary(
    name = LIBRARY,
    linkopts = [
        "-Wl,-z,defs",
        # Keeps our CUDA runtime, and our parts of libstdc++, apart from TensorFlow's.
        "-Wl,--exclude-libs,libcudart_static.a:libstdc++.a",
    ],
    linkshared = True,
    deps = [
        "//cc/ops",
        "//cc/xla",
    ],
)

alias(
    name = "library",
    actual = LIBRARY,
)
