"""Has pip build the op library through the same Bazel build as `make`."""

import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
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


setup(ext_modules=[Extension("tf_flexops.libflexops", [])], cmdclass={"build_ext": BazelBuild})
