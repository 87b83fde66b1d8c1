"""Command line: checks or updates the committed schema, and writes the generated C."""

import argparse
import sys
from pathlib import Path

from . import GeneratorError, callers, coders, dispatch, entries, fast_path, tables
from .abi import Abi
from .annotations import Annotations
from .coverage import write_coverage
from .files import PROTO_DIR, check_or_update, read_committed, write_all
from .headers import Headers
from .model import Model
from .parameter_names import read_names, write_names
from .schema import write_schema

SCHEMA = PROTO_DIR / "cuda.proto"
NAMES = PROTO_DIR / "cuda.names"
COVERAGE = PROTO_DIR.parent / "docs" / "coverage.md"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m proto.generator", description=__doc__)
    parser.add_argument("--cuda-include", type=Path, required=True, help="the folder of cuda.h")
    parser.add_argument("--compiler", default="cc", help="used as the preprocessor")
    parser.add_argument("--update", action="store_true", help="rewrite the committed files")
    parser.add_argument("--check-coverage", action="store_true", help="fail if that page is stale")
    parser.add_argument("--out", type=Path, help="the folder for the generated C")
    return parser.parse_args()


def generate(arguments: argparse.Namespace) -> None:
    annotations = Annotations(PROTO_DIR / "cuda.toml")
    headers = Headers([arguments.cuda_include, PROTO_DIR], arguments.compiler, read_names(NAMES))
    abi = Abi(headers, annotations.absent, annotations.calls)
    headers.read(["session.h"], [])
    model = Model(headers, abi, annotations)
    files = {}
    for emitter in (coders, callers, entries, dispatch, tables):
        files.update(emitter.emit(model))
    schema = write_schema(model, read_committed(SCHEMA))
    check_or_update(SCHEMA, schema, arguments.update)
    served = [symbol.name for symbol in entries.served_symbols(model)]
    check_or_update(NAMES, write_names(headers, served), arguments.update)
    files.update(fast_path.emit(model, schema))
    # The page depends on the tests, which the build of the generated C must not.
    if arguments.update or arguments.check_coverage:
        check_or_update(
            COVERAGE, write_coverage(model, PROTO_DIR.parent / "tests"), arguments.update
        )
    if arguments.out:
        write_all(arguments.out, files)


if __name__ == "__main__":
    try:
        generate(parse_arguments())
    except GeneratorError as error:
        sys.exit(f"generator: {error}")
