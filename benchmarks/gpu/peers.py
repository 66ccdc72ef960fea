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

    def search_to_fuse() -> torch.Tensor:
        squared = (batch[:, :, None] - batch[:, None]).square().sum(dim=-1)
        return squared.topk(K, largest=False).values.sqrt()

    def gather(rows: torch.Tensor) -> torch.Tensor:
        # Its gradient is quicker than that of rows[neighbors], which sorts.
        return rows.index_select(0, neighbors.flatten()).unflatten(0, neighbors.shape)

    def factors() -> torch.Tensor:
        offsets = gather(points) - points[:, None]
        return torch.cat([torch.ones_like(offsets[..., :1]), offsets], dim=-1)

    def convolve() -> torch.Tensor:
        return torch.einsum("mkd,mkc->mdc", factors(), gather(features)).flatten(1) @ weights

    def convolve_to_fuse() -> torch.Tensor:
        # The compiler fuses a product and a sum with the gather, but not an einsum.
        terms = factors()[..., None] * gather(features)[:, :, None]
        return terms.sum(dim=1).flatten(1) @ weights

    def pool() -> torch.Tensor:
        return gather(features).amax(dim=1)

    def pool_as_bags() -> torch.Tensor:
        return torch.nn.functional.embedding_bag(neighbors, features.detach(), mode="max")

    compiled = torch.compile(convolve_to_fuse)

    def train(forward: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
        return lambda: torch.autograd.grad(forward(), [features, weights], upstream)[1]

    # Each has the name of our result, its eager forms and its compiled form.
    peers = {
        "kNN k=16, clouds of 1,024": ("batch_distances", [search], torch.compile(search_to_fuse)),
        "Convolution forward": ("convolved", [convolve], compiled),
        "Convolution forward and backward": ("weights_grad", [train(convolve)], train(compiled)),
        "Max pool": ("pooled", [pool, pool_as_bags], torch.compile(pool)),
    }

    ours = dict(line.split("\t") for line in (folder / "times.tsv").read_text().splitlines())
    print(f"PyTorch {torch.__version__} on {DEVICE}. The ratio is to its faster time.")
    print("| Work | Ours, ms | Eager, ms | torch.compile, ms | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for name, (result, eager_forms, compiled_form) in peers.items():
        # cdist goes through a matrix product, so it is accurate only in the squares.
        power = 2 if result == "batch_distances" else 1
        expected = load(result, -1) ** power
        times = []
        with torch.set_grad_enabled(result == "weights_grad"):
            for form in [*eager_forms, compiled_form]:
                require_close(name, form().flatten() ** power, expected)
                times.append(median_milliseconds(form))
        mine = float(ours[name])
        row = f"{mine:.3f} | {min(times[:-1]):.3f} | {times[-1]:.3f} | {min(times) / mine:.1f}×"
        print(f"| {name} | {row} |")


if __name__ == "__main__":
    main()
