"""Command line: checks or updates the committed schema, and writes the generated C."""

import argparse
import difflib
import sys
from pathlib import Path

from . import GeneratorError, callers, coders, dispatch, entries, tables
from .abi import Abi
from .annotations import Annotations
from .headers import Headers
from .model import Model
from .schema import write_schema

PROTO_DIR = Path(__file__).resolve().parent.parent


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m proto.generator", description=__doc__)
    parser.add_argument("--cuda-include", type=Path, required=True, help="the toolkit's headers")
    parser.add_argument("--compiler", default="cc", help="used as the preprocessor")
    parser.add_argument("--annotations", type=Path, default=PROTO_DIR / "cuda.toml")
    parser.add_argument("--schema", type=Path, default=PROTO_DIR / "cuda.proto")
    parser.add_argument("--update", action="store_true", help="rewrite the schema")
    parser.add_argument("--out", type=Path, help="the folder for the generated C")
    return parser.parse_args()


def settle_schema(model: Model, path: Path, update: bool) -> None:
    committed = path.read_text() if path.exists() else ""
    fresh = write_schema(model, committed)
    if fresh == committed:
        return
    if not update:
        change = difflib.unified_diff(committed.splitlines(), fresh.splitlines(), lineterm="", n=1)
        raise GeneratorError(
            f"{path} differs from what the headers and annotations give. If the change is meant, "
            "build the target `update-schema` and commit the result.\n"
            + "\n".join(list(change)[2:40])
        )
    path.write_text(fresh)


def generate(arguments: argparse.Namespace) -> None:
    annotations = Annotations(arguments.annotations)
    headers = Headers([arguments.cuda_include, PROTO_DIR], arguments.compiler)
    abi = Abi(headers, annotations.absent)
    headers.read(["session.h"], [])
    model = Model(headers, abi, annotations)
    files = {}
    for emitter in (coders, callers, entries, dispatch, tables):
        files.update(emitter.emit(model))
    settle_schema(model, arguments.schema, arguments.update)
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (arguments.out / name).write_text(text)


if __name__ == "__main__":
    try:
        generate(parse_arguments())
    except GeneratorError as error:
        sys.exit(f"generator: {error}")
