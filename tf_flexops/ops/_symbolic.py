"""Tells whoever calls a function on symbolic Keras tensors what to use instead."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import keras

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class SymbolicTensorError(TypeError, ValueError):
    """A wrong type, and also the ValueError that Keras raises for the same mistake."""


def layer_instead(
    layer: str | None,
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Has a function refuse symbolic tensors, and name the layer that does its job, if any does."""
    advice = (
        f"Use the layer {layer} instead."
        if layer
        else "It has no layer, so call it in the `call` method of a keras.layers.Layer of your "
        "own, or in a keras.layers.Lambda. Give either autocast=False, so that positions keep "
        "their precision."
    )

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(function)
        def refusing(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
            if _has_symbolic((*args, *kwargs.values())):
                raise SymbolicTensorError(
                    f"{function.__name__} cannot be called on a symbolic KerasTensor, such as "
                    f"keras.Input gives. {advice}"
                )
            return function(*args, **kwargs)

        return refusing

    return decorate


def _has_symbolic(arguments: Iterable[Any]) -> bool:
    # One level is enough for a list of tensors, and spares walking a cloud of nested lists.
    return any(
        isinstance(item, keras.KerasTensor)
        for argument in arguments
        for item in (argument if isinstance(argument, list | tuple) else [argument])
    )
