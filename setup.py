"""Has pip build the op library through the same Bazel build as `make`."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


class BazelBuild(build_ext):
    def run(self) -> None:
        subprocess.run([sys.executable, ROOT / "tools" / "configure.py", "--no-link"], check=True)
        package = ROOT if self.inplace else Path(self.build_lib).resolve()
        subprocess.run(
            ["bash", ROOT / "tools" / "build_library.sh", package / "tf_flexops"],
            env=os.environ | {"BAZEL_STARTUP": "--max_idle_secs=5"},
            check=True,
        )


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """The library needs this platform, but knows nothing of Python."""
        return "py3", "none", super().get_tag()[2]


def tensorflow_pin() -> str:
    """The library works only with the minor version that it is built against."""
    for name in ("tensorflow", "tensorflow-cpu"):
        for installed in importlib.metadata.distributions(name=name):
            return f"{name}=={'.'.join(installed.version.split('.')[:2])}.*"
    sys.exit("Building with --no-build-isolation needs TensorFlow to be installed first.")


setup(
    install_requires=[tensorflow_pin(), "numpy"],
    ext_modules=[Extension("tf_flexops.libflexops", [])],
    cmdclass={"build_ext": BazelBuild, "bdist_wheel": AnyPythonWheel},
)
