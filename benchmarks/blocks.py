"""The time and memory of a forward and backward pass through each network block."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import blocks_attention, blocks_convolutions, blocks_edges, blocks_torch, contests
from benchmarks.block_inputs import CHANNELS, POINTS, Block, Forms, Forward, random, scan
from benchmarks.contests import Case, Contest, with_and_without_xla
from benchmarks.neighborhoods import KEEP_FREED_MEMORY
from benchmarks.tables import Table
from benchmarks.timing import Run
from benchmarks.workers import worker

_FILES = blocks_convolutions, blocks_attention, blocks_edges
BLOCKS = {block.name: block for file in _FILES for block in file.CASES}
# Large blocks go back to the system at once, so that the resident size is what is in use.
_RETURN_FREED_MEMORY: dict[str, Any] = {"MALLOC_MMAP_THRESHOLD_": str(2**17)}


def _training_step(forward: Forward, forms: Forms) -> Callable[..., list[tf.Tensor]]:
    def step(output_grad: tf.Tensor, *inputs: Any) -> list[tf.Tensor]:
        trained = list(inputs[: len(forms.trained)])
        with tf.GradientTape() as tape:
            tape.watch(trained)
            output = forward(*inputs)
        grads = tape.gradient(output, [*trained, *forms.variables], output_grad)
        return [output, *map(tf.convert_to_tensor, grads)]

    return step


def _arguments(forms: Forms) -> list[Any]:
    inputs = [*forms.trained, *forms.fixed]
    return [random(*forms.ours(*inputs).shape, seed=1), *inputs]


def _ours(forms: Forms) -> Run:
    """A graph inverts its lists on every call."""
    run = functools.partial(tf.function(_training_step(forms.ours, forms)), *_arguments(forms))
    run()
    return run


def _peers(forms: Forms) -> dict[str, Run]:
    arguments = _arguments(forms)
    return {
        f"{compiler}, {name}": run
        for name, form in forms.plain.items()
        for compiler, run in with_and_without_xla(_training_step(form, forms), *arguments).items()
    }


def _flex_conv() -> Forms:
    layer, inputs = fx.layers.FlexConv(CHANNELS, "relu"), [random(POINTS, CHANNELS), *scan()]
    layer(inputs)
    return Forms(lambda *inputs: layer(list(inputs)), {}, inputs[:1], inputs[1:], layer.weights)


def _assert_close_despite_corners(ours: list[Any], theirs: list[Any]) -> None:
    """Among millions of values, a few fall on the other side of a corner in each form."""
    contests.assert_close(ours[0], theirs[0])
    for mine, other in zip(ours[1:], theirs[1:], strict=True):
        error = np.linalg.norm(mine - other) / np.linalg.norm(other)
        if not error < 1e-2:
            raise AssertionError(f"a gradient of shape {mine.shape} has the error {error}")


def _time(name: str) -> contests.Result:
    def contest() -> Contest:
        forms = BLOCKS[name].prepare()
        check = _assert_close_despite_corners if BLOCKS[name].has_corners else contests.assert_close
        return Contest(_ours(forms), _peers(forms), check, floor=_ours(_flex_conv()))

    return contests.measure(Case(name, contest), 5)


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _megabytes(run: Run) -> float:
    """The most that a call holds, beyond its inputs and results."""
    run()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, results = _resident_bytes("VmRSS"), run()
    kept = sum(result.shape.num_elements() * result.dtype.size for result in results)
    return max(_resident_bytes("VmHWM") - before - kept, 0) / 1e6


def _memory(name: str, peer: str) -> list[float]:
    forms = BLOCKS[name].prepare()
    form = peer.rpartition(", ")[2]
    theirs = _peers(forms._replace(plain={form: forms.plain[form]}))[peer]
    return [_megabytes(_ours(forms)), _megabytes(theirs)]


def _row(block: Block) -> list[str]:
    result = worker(**KEEP_FREED_MEMORY).call(_time, block.name)
    memory = worker(**_RETURN_FREED_MEMORY).call(_memory, block.name, result.peer)
    assert result.floor is not None
    return [*result.cells(), f"{result.ours / result.floor:.2f}", *(f"{x:,.0f}" for x in memory)]


TABLE = Table(
    [*contests.COLUMNS, "Ours, in FlexConvs", "Ours, MB", "Its MB"],
    {name: functools.partial(_row, block) for name, block in BLOCKS.items()},
)


def _time_library(name: str, library: str) -> contests.Result:
    def contest() -> Contest:
        forms = BLOCKS[name].prepare()
        theirs = blocks_torch.PEERS[name][library](forms, _arguments(forms)[0].numpy())
        return Contest(_ours(forms), {library: theirs})

    return contests.measure(Case(name, contest))


def _library_row(name: str, library: str) -> list[str]:
    return worker(**KEEP_FREED_MEMORY).call(_time_library, name, library).cells()


LIBRARIES = Table(
    contests.COLUMNS,
    {
        f"{name}, beside {library}": functools.partial(_library_row, name, library)
        for name, peers in blocks_torch.PEERS.items()
        for library in peers
        if blocks_torch.ARE_INSTALLED
    },
)
