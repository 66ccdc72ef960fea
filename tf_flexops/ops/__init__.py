"""Typed functions over the native ops, each with its gradient beside it."""
