"""Fetch the pinned native dependencies from conda-forge. Usage: fetch.py FOLDER NAME...

PyPI has no threadpool build of oneDNN, and ONNX Runtime's wheel has no headers. py-rattler reads
conda packages without conda, so `pip install .` needs nothing else.
"""

from __future__ import annotations

import asyncio
import os
import shutil
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from rattler import Client, Gateway
from rattler.package_streaming import download_and_extract

# The hash pins the exact build, and the download is checked against it.
PINS = {
    "onednn": (
        "onednn ==3.13.4 *threadpool*",
        "f47678d107dcaf363a35e94bd2c28323e1038d02947f2bb52830eca2af3e9ff6",
    ),
    # The oldest headers with all that we use, so that one binary loads into every later runtime.
    "onnxruntime": (
        "onnxruntime-cpp ==1.24.2 *cpu",
        "b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c",
    ),
    "highway": (
        "libhwy ==1.4.0",
        "06ab9eb5db305b29f0f671dced4a43eca4b0c1990351bad963d25341057f74d4",
    ),
    "json": (
        "nlohmann_json ==3.12.0",
        "8f8b554c74b032b3e63a8828fb0ecc7ae4f5c5a6bd0afcf75423d5ff79290cb0",
    ),
    "xxhash": (
        "xxhash ==0.8.3",
        "540cf88e742b381244cbfdd2918cd5ed7523c1b0cc2945f3bb63620095c10e50",
    ),
}


async def fetch(name: str, folder: Path) -> None:
    spec, digest = PINS[name]
    stamp = folder / "sha256"
    if stamp.exists() and stamp.read_text() == digest:
        return
    # Not recursive: we want these files alone, not conda's C++ runtime.
    found = await Gateway().query(["conda-forge"], ["linux-64"], [spec], recursive=False)
    wanted = bytes.fromhex(digest)
    urls = [record.url for records in found for record in records if record.sha256 == wanted]
    if not urls:
        raise LookupError(f"conda-forge has no build of '{spec}' with the pinned hash {digest}")
    shutil.rmtree(folder, ignore_errors=True)
    await download_and_extract(Client(), str(urls[0]), folder, wanted)
    stamp.write_text(digest)


def leave(status: int) -> NoReturn:
    """Skip Python's shutdown, in which py-rattler's threads can still call it, and crash."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


async def main(root: Path, names: list[str]) -> NoReturn:
    """Leaves from inside the event loop, so that those threads never find it closed."""
    try:
        for name in names:
            await fetch(name, root / name)
    except BaseException:
        traceback.print_exc()
        leave(1)
    leave(0)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
