# Holds rules.bzl.
