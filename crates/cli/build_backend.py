"""maturin's build backend, told where the installer has put libtorch.

maturin packs either programs or an extension module, and our wheel has both. So the module is built here first.
"""

import importlib.util
import json
import os
import subprocess
from pathlib import Path

import maturin
from maturin import build_sdist, get_requires_for_build_wheel, prepare_metadata_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_wheel", "prepare_metadata_for_build_wheel"]

MODULE = Path("python/cluemap/_native.abi3.so")

torch = importlib.util.find_spec("torch")
if torch and torch.origin:
    os.environ.setdefault("LIBTORCH", os.path.dirname(torch.origin))
os.environ.setdefault("MATURIN_NO_MISSING_BUILD_BACKEND_WARNING", "1")
os.environ["CLUEMAP_WHEEL"] = "1"


def build_wheel(
    wheel_directory: str, config_settings: dict[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines())
    built = next(it["filenames"][0] for it in messages if it.get("target", {}).get("name") == "cluemap_native")
    # In a checkout, it is a link to the library that was just built.
    MODULE.unlink(missing_ok=True)
    subprocess.run(["strip", built, "-o", MODULE], check=True)
    return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
