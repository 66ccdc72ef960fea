"""Sparse and kernel point convolution in Open3D and spconv, which both need PyTorch."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import blocks_convolutions
from benchmarks.block_inputs import CHANNELS, Forms
from benchmarks.timing import Run

# Takes the upstream gradient too. A run gives the output and the gradients, as ours does.
Peer = Callable[[Forms, np.ndarray], Run]


def _tensor(array: Any) -> Any:
    return importlib.import_module("torch").from_numpy(np.array(array))


def _step(forward: Callable[..., Any], forms: Forms, output_grad: np.ndarray) -> Run:
    autograd, upstream = importlib.import_module("torch.autograd"), _tensor(output_grad)
    trained = [_tensor(x).requires_grad_() for x in forms.trained]

    def run() -> list[np.ndarray]:
        output = forward(*trained)
        return [x.detach().numpy() for x in (output, *autograd.grad(output, trained, upstream))]

    return run


def _open3d_sparse(forms: Forms, output_grad: np.ndarray) -> Run:
    convolve, table = (
        importlib.import_module("open3d.ml.torch").ops.sparse_conv,
        forms.fixed[0].numpy(),
    )
    is_filled, nothing = table >= 0, _tensor(np.empty(0, np.float32))
    lists = _tensor(table[is_filled]), _tensor(np.nonzero(is_filled)[1].astype(np.uint8))
    splits = _tensor(np.r_[0, np.cumsum(is_filled.sum(1))])
    return _step(lambda x, w: convolve(w, x, nothing, *lists, nothing, splits), forms, output_grad)


def _spconv(forms: Forms, output_grad: np.ndarray) -> Run:
    """Its table of pairs is made once, as layers on the same cells share it."""
    spconv, call = (
        importlib.import_module("spconv.pytorch"),
        importlib.import_module("torch.func").functional_call,
    )
    # Its gradient asks for a CUDA stream even on a CPU, where it uses none.
    vars(spconv.ops)["get_current_stream"] = lambda: 0
    cells = blocks_convolutions.occupied_cells()
    cells = np.pad(cells - cells.min(0), [(0, 0), (1, 0)])
    empty = spconv.SparseConvTensor(
        _tensor(forms.trained[0]), _tensor(cells), cells.max(0)[1:] + 1, 1
    )
    layer = spconv.SubMConv3d(CHANNELS, CHANNELS, 3, bias=False, indice_key="same")
    prepared = layer(empty)

    def forward(x: Any, weights: Any) -> Any:
        own = {"weight": weights.permute(2, 0, 1).reshape(layer.weight.shape).contiguous()}
        return call(layer, own, prepared.replace_feature(x)).features

    step, torch = _step(forward, forms, output_grad), importlib.import_module("torch")

    def on_one_thread() -> Any:
        """On several, some of its rows come out wrong, and differently on each run."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        results = step()
        torch.set_num_threads(threads)
        return results

    return on_one_thread


def _open3d_kernel_points(forms: Forms, output_grad: np.ndarray) -> Run:
    module = importlib.import_module("open3d._ml3d.torch.models.kpconv")
    call = importlib.import_module("torch.func").functional_call
    points, extent = blocks_convolutions.kernel()
    positions, lists = _tensor(forms.fixed[0]), _tensor(forms.fixed[1]).long()
    # Its own kernel points come from a slow search, whose result it writes into a folder.
    with mock.patch.object(module, "load_kernels", return_value=points):
        layer = module.KPConv(len(points), 3, CHANNELS, CHANNELS, extent, 1.0)
    return _step(
        lambda x, w: call(layer, {"weights": w}, (positions, positions, lists, x)),
        forms,
        output_grad,
    )


# By the block's name, and then by the library's.
PEERS: dict[str, dict[str, Peer]] = {
    blocks_convolutions.KP_CONV.name: {"Open3D-ML": _open3d_kernel_points},
    blocks_convolutions.SPARSE_CONV.name: {"Open3D": _open3d_sparse, "spconv on one core": _spconv},
}
ARE_INSTALLED = all(map(importlib.util.find_spec, ["torch", "spconv"]))
