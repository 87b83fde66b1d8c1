"""Command line: checks or updates NVML's committed files, and writes its generated C."""

import argparse
import sys
from pathlib import Path

from .. import GeneratorError, coders
from ..files import PROTO_DIR, check_or_update, read_committed, write_all
from ..headers import Headers
from ..parameter_names import read_names, write_names
from ..schema import write_schema
from . import stub, tables, worker
from .coverage import write_coverage
from .model import Nvml

SCHEMA = PROTO_DIR / "nvml.proto"
NAMES = PROTO_DIR / "nvml.names"
COVERAGE = PROTO_DIR.parent / "docs" / "nvml-coverage.md"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m proto.generator.nvml", description=__doc__)
    parser.add_argument("--include", type=Path, required=True, help="the folder of nvml.h")
    parser.add_argument("--compiler", default="cc", help="used as the preprocessor")
    parser.add_argument("--update", action="store_true", help="rewrite the committed files")
    parser.add_argument("--out", type=Path, help="the folder for the generated C")
    return parser.parse_args()


def generate(arguments: argparse.Namespace) -> None:
    headers = Headers([arguments.include], arguments.compiler, read_names(NAMES))
    model = Nvml(headers, PROTO_DIR / "nvml.toml")
    files = coders.emit(model) | stub.emit(model) | worker.emit(model) | tables.emit(model)
    check_or_update(SCHEMA, write_schema(model, read_committed(SCHEMA)), arguments.update)
    check_or_update(NAMES, write_names(headers, model.served), arguments.update)
    check_or_update(COVERAGE, write_coverage(model), arguments.update)
    if arguments.out:
        write_all(arguments.out, files)


if __name__ == "__main__":
    try:
        generate(parse_arguments())
    except GeneratorError as error:
        sys.exit(f"generator: {error}")
