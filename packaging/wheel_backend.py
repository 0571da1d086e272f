"""Builds the wheel: make compiles, Hatchling packs, and auditwheel adds the libraries that the binaries need.

Inside the package, bin/ and lib/ lie as they do after `make install`, so each part finds the others in the same way.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import hatchling.build
from hatchling.build import build_editable, build_sdist, get_requires_for_build_editable
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_editable"]

BUILD, BIN = Path("build"), Path("bin")
TOOLS = sorted(source.stem for source in Path("tools").glob("*.c"))
LIBRARIES = ["libquench.so.0", "libquench_onnxruntime.so", "backends/quench/libtriton_quench.so"]
INSTALL_PACKAGES = ["scripts/install-packages", "build", "static"]


def compile_binaries() -> None:
    """sudo could not ask for a password from inside pip, so only root has missing packages installed."""
    if os.geteuid() == 0:
        subprocess.run(INSTALL_PACKAGES, check=True)
    make = ["make", "--silent", f"-j{len(os.sched_getaffinity(0))}", f"BUILD={BUILD}", f"BIN={BIN}"]
    if not shutil.which("make") or subprocess.run([*make, "STATIC=1", "WERROR=", "all"], check=False).returncode:
        sys.exit(
            f"Quench did not compile.\n  try: {' '.join(INSTALL_PACKAGES)} in a checkout, or install a built wheel"
        )


class CommandsHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["scripts"] = dict.fromkeys(TOOLS, "_quench_launcher:main")


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compile_binaries()
        build_data["force_include"]["packaging/launcher.py"] = "_quench_launcher.py"
        if version == "editable":
            return
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
        build_data["force_include"] |= {
            **{str(BIN / tool): f"quench/bin/{tool}" for tool in TOOLS},
            **{str(BUILD / library): f"quench/lib/{library}" for library in LIBRARIES},
            "lib/runtime/quench.h": "quench/include/quench.h",
            "pipelines/farm.mk": "quench/pipelines/farm.mk",
            "pipelines/farm": "quench/pipelines/farm",
        }


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as work:
        plain = Path(work, hatchling.build.build_wheel(work, config_settings, metadata_directory))
        repair = [sys.executable, "-m", "auditwheel", "repair", "--strip", "--only-plat"]
        subprocess.run([*repair, "--wheel-dir", Path(work, "whole"), plain], check=True)
        (whole,) = Path(work, "whole").iterdir()
        Path(wheel_directory).mkdir(parents=True, exist_ok=True)
        shutil.copy(whole, wheel_directory)
        return whole.name
