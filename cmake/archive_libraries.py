"""Leaves a wheel's two libraries beside it, for programs that are not Python. Usage: ... WHEEL"""

import sys
import zipfile
from pathlib import Path, PurePosixPath


def archive_libraries(wheel: Path) -> None:
    name, version, _, _, platform = wheel.stem.split("-")
    stem = f"lib{name}-{version}-{platform}"
    with (
        zipfile.ZipFile(wheel) as source,
        zipfile.ZipFile(wheel.with_name(f"{stem}.zip"), "w") as archive,
    ):
        for entry in source.infolist():
            inside = PurePosixPath(*PurePosixPath(entry.filename).parts[1:])
            if not entry.is_dir() and inside.parts[0].startswith(("lib", "licenses")):
                content = source.read(entry)
                entry.filename = f"{stem}/{inside}"
                archive.writestr(entry, content)


if __name__ == "__main__":
    archive_libraries(Path(sys.argv[1]))
