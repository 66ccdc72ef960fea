"""Configures and builds the op library, and copies it into a package folder."""

import argparse
import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import configure
import cuda_settings
import toolchain
from configure import ROOT
from toolchain import BuildError

BAZEL_SOURCES = ("BUILD", "WORKSPACE", ".bazelrc", ".bazelversion", "cc", "third_party")
CUDA_FAILURE = "cuda_failure.txt"  # pip hides what a build prints, so the package repeats it


class Workspace(NamedTuple):
    root: Path
    output_base: Path
    startup_options: tuple[str, ...] = ()


@contextlib.contextmanager
def temporary_workspace() -> Iterator[Workspace]:
    """A copy of the sources, so that an install leaves no server and no change to a checkout."""
    with tempfile.TemporaryDirectory(dir=toolchain.cache_dir(), prefix="build-") as folder:
        root = Path(folder, "source")
        root.mkdir()
        for name in BAZEL_SOURCES:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, root / name)
        yield Workspace(root, Path(folder, "output"), ("--batch", "--nohome_rc", "--nosystem_rc"))


def build(workspace: Workspace, package: Path, config: str | None) -> None:
    def step(cuda: dict[str, str]) -> None:
        configure.configure(workspace.root, workspace.output_base, cuda)
        command = [*configure.bazel_command(), *workspace.startup_options, "build"]
        if subprocess.run(
            command + [f"--config={config}"] * bool(config), cwd=workspace.root
        ).returncode:
            raise BuildError("Compiling the op library failed.")

    # First, since a failure here is not CUDA's.
    major, minor, *_ = configure.cpu_settings()["FLEXOPS_TF_VERSION"].split(".")
    failure = cuda_settings.attempt(step)
    outputs = workspace.root / (f"bazel-{config}-bin" if config else "bazel-bin")
    library = outputs / f"libflexops_tf{major}.{minor}.so"
    # `install` replaces the file, so a process that has it loaded keeps its copy.
    subprocess.run(["install", "-C", "-D", "-m", "755", "-t", package, library], check=True)
    (package / CUDA_FAILURE).unlink(missing_ok=True)
    if failure:
        (package / CUDA_FAILURE).write_text(failure, "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path)
    parser.add_argument("--config", help="one in .bazelrc, whose links start with bazel-CONFIG-")
    parser.add_argument("--temporary", action="store_true", help="build outside the checkout")
    arguments = parser.parse_args()
    in_checkout = contextlib.nullcontext(Workspace(ROOT, configure.checkout_output_base()))
    with temporary_workspace() if arguments.temporary else in_checkout as workspace:
        build(workspace, arguments.package, arguments.config)


if __name__ == "__main__":
    main()
