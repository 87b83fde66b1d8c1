"""The generator's output: committed files, which are compared or updated, and C, which is not."""

import difflib
from pathlib import Path

from . import GeneratorError

PROTO_DIR = Path(__file__).resolve().parent.parent


def read_committed(path: Path) -> str:
    return path.read_text() if path.exists() else ""


def check_or_update(path: Path, fresh: str, update: bool) -> None:
    committed = read_committed(path)
    if fresh == committed:
        return
    if not update:
        change = difflib.unified_diff(committed.splitlines(), fresh.splitlines(), lineterm="", n=1)
        raise GeneratorError(
            f"{path} differs from what its sources give. If the change is meant, "
            "build the target `update-schema` and commit the result.\n"
            + "\n".join(list(change)[2:40])
        )
    path.write_text(fresh)


def write_all(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
