"""The committed names of each served symbol's parameters. A symbol's parameters never move, but
NVIDIA may rename them, so annotations, wire fields and generated C all use the names kept here."""

from collections.abc import Iterable
from pathlib import Path

from .files import read_committed
from .headers import Headers

HEAD = "# Each served symbol's parameters, as vgpu names them. README.md explains this file.\n"


def read_names(path: Path) -> dict[str, list[str]]:
    rows = [line.split() for line in read_committed(path).splitlines() if line[:1] not in "#"]
    return {symbol: names for symbol, *names in rows}


def write_names(headers: Headers, symbols: Iterable[str]) -> str:
    rows = [[symbol, *(v.name for v in headers.functions[symbol])] for symbol in sorted(symbols)]
    return HEAD + "".join(" ".join(row) + "\n" for row in rows if len(row) > 1)
