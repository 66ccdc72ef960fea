"""Has pip build the op library through the same Bazel build as `make`."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


class BazelBuild(build_ext):
    def run(self) -> None:
        package = (ROOT if self.inplace else Path(self.build_lib).resolve()) / "tf_flexops"
        if not self.inplace:  # an earlier build may have been for another TensorFlow
            for library in package.glob("*.so"):
                library.unlink()
        command = [sys.executable, str(ROOT / "tools" / "build_library.py"), "--temporary"]
        if subprocess.run([*command, str(package)]).returncode:
            sys.exit("The op library was not built. The lines above give the reason.")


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
    install_requires=f"{tensorflow_pin()}\n{(ROOT / 'tools' / 'dependencies.txt').read_text()}",
    ext_modules=[Extension("tf_flexops.libflexops", [])],
    cmdclass={"build_ext": BazelBuild, "bdist_wheel": AnyPythonWheel},
)
