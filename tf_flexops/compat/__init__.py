"""The interface of Flex-Convolution (2018), on top of this package's kernels.

It keeps the original names, argument order, weight names and channels-first shapes, so that old
programs need few changes. New programs should use `fx.layers` and the functions of `fx`.
"""

from tf_flexops.compat import layers, raw_ops, user_ops

__all__ = ["layers", "raw_ops", "user_ops"]
