"""Times PyTorch on the inputs that `timings` left in a folder, once it agrees with our results."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Some containers force TF32, which is not the float32 that is compared here.
os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None)

import torch

K, CHANNELS = 16, 64
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def median_milliseconds(run: Callable[[], Any]) -> float:
    runs = []
    for _ in range(11):
        start = time.perf_counter()
        run()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        runs.append(1e3 * (time.perf_counter() - start))
    return statistics.median(runs[1:])


def require_close(name: str, theirs: torch.Tensor, ours: torch.Tensor) -> None:
    error = float((theirs.detach() - ours).abs().max() / ours.abs().max())
    if not error < 1e-4:
        raise SystemExit(f"{name}: PyTorch differs from our result by {error:.2g} of its range")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    def load(name: str, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        data = bytearray((folder / f"{name}.bin").read_bytes())
        return torch.frombuffer(data, dtype=dtype).reshape(shape).to(DEVICE)

    batch, points = load("batch", -1, 1024, 3), load("points", -1, 3)
    neighbors = load("neighbors", -1, K, dtype=torch.int32).long()
    features = load("features", -1, CHANNELS).requires_grad_()
    weights = load("weights", -1, CHANNELS).requires_grad_()
    upstream = load("upstream", -1, CHANNELS)

    def search() -> torch.Tensor:
        return torch.cdist(batch, batch).topk(K, largest=False).values

    def gather(rows: torch.Tensor) -> torch.Tensor:
        # Its gradient is quicker than that of rows[neighbors], which sorts.
        return rows.index_select(0, neighbors.flatten()).unflatten(0, neighbors.shape)

    def convolve() -> torch.Tensor:
        offsets = gather(points) - points[:, None]
        factors = torch.cat([torch.ones_like(offsets[..., :1]), offsets], dim=-1)
        return torch.einsum("mkd,mkc->mdc", factors, gather(features)).flatten(1) @ weights

    def train() -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(convolve(), [features, weights], upstream)

    def pool() -> torch.Tensor:
        return gather(features).amax(dim=1)

    # cdist goes through a matrix product, so it is accurate only in the squares.
    require_close("kNN", search() ** 2, load("batch_distances", -1, 1024, K) ** 2)
    require_close("convolution", convolve(), load("convolved", -1, CHANNELS))
    require_close("weight gradient", train()[1], load("weights_grad", -1, CHANNELS))
    require_close("max pool", pool(), load("pooled", -1, CHANNELS))

    ours = dict(line.split("\t") for line in (folder / "times.tsv").read_text().splitlines())
    print(f"| Work | Ours, ms | PyTorch {torch.__version__} on {DEVICE}, ms | Ratio |")
    print("|---|--:|--:|--:|")
    for name, run in {
        "kNN k=16, clouds of 1,024": search,
        "Convolution forward": torch.no_grad()(convolve),
        "Convolution forward and backward": train,
        "Max pool": torch.no_grad()(pool),
    }.items():
        mine, theirs = float(ours[name]), median_milliseconds(run)
        print(f"| {name} | {mine:.3f} | {theirs:.3f} | {theirs / mine:.1f}× |")


if __name__ == "__main__":
    main()
