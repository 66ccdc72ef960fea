"""The interface of Flex-Convolution (2018), with channels first, over this package's kernels."""

from tf_flexops.compat import layers, raw_ops, user_ops

__all__ = ["layers", "raw_ops", "user_ops"]
