"""Make a copy of libdnnl that can ship in a wheel. Usage: bundle_onednn.py SOURCE TARGET"""

from __future__ import annotations

import sys
from pathlib import Path

import lief

NEW_ABI, OLD_ABI = "CXXABI_1.3.15", "GLIBCXX_3.4"


def bundle(source: Path, target: Path) -> None:
    library = lief.ELF.parse(source)
    if library is None:
        sys.exit(f"{source} is not a shared library")

    # conda-forge's build needs GCC 14's libstdc++ for one symbol, which only ends the process.
    # std::terminate does the same and is in every libstdc++. Clearing the symbol's version is not
    # enough, since the loader checks the list of needs, and a second libstdc++ clashes with the
    # first.
    needs = {
        need.name: need
        for requirement in library.symbols_version_requirement
        for need in requirement.get_auxiliary_symbols()
    }
    if NEW_ABI in needs:
        needs[NEW_ABI].hash = needs[OLD_ABI].hash
        needs[NEW_ABI].name = OLD_ABI
        for symbol in library.dynamic_symbols:
            if symbol.name == "__cxa_call_terminate":
                symbol.name = "_ZSt9terminatev"

    # Under a name of its own, the loader never takes another package's libdnnl for ours.
    for entry in library.dynamic_entries:
        if isinstance(entry, lief.ELF.DynamicSharedObject):
            entry.name = target.name
    library.write(str(target))


if __name__ == "__main__":
    bundle(Path(sys.argv[1]), Path(sys.argv[2]))
