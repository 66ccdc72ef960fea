"""The version, where the command can read it without loading TensorFlow."""

__version__ = "0.2.0"
