"""The driver's symbols, and which of them cuGetProcAddress gives for each version."""

import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace

from . import GeneratorError
from .headers import Headers

PUBLIC_HEADERS = ["cuda.h", "cudaProfiler.h"]
ALL_HEADERS = [
    "cudaTypedefs.h",
    "cudaProfilerTypedefs.h",
    "cudaGLTypedefs.h",
    "cudaEGLTypedefs.h",
    "cudaVDPAUTypedefs.h",
]

SYMBOL = re.compile(r"(cu\w+?)(?:_v(\d+))?(_ptds|_ptsz)?")


@dataclass(frozen=True, order=True)
class Symbol:
    """One exported form of a function: `cuMemcpyHtoD_v2_ptds` is revision 2, per thread."""

    function: str
    revision: int
    per_thread: bool
    name: str


@dataclass(frozen=True, order=True)
class Proc:
    """From `version` on, cuGetProcAddress answers `function` with `symbol`."""

    function: str
    per_thread: bool
    version: int
    symbol: str


def parse_symbol(name: str) -> Symbol:
    found = SYMBOL.fullmatch(name)
    if not found:
        raise GeneratorError(f"{name} does not look like one of the driver's symbols")
    return Symbol(found[1], int(found[2] or 1), bool(found[3]), name)


def _by_function(symbols: list[Symbol]) -> dict[str, list[Symbol]]:
    forms = defaultdict(list)
    for symbol in symbols:
        forms[symbol.function].append(symbol)
    return dict(forms)


def _set_apart(symbol: Symbol, calls: Container[str]) -> Symbol:
    names = (f"{symbol.function}_v{revision}" for revision in range(symbol.revision, 1, -1))
    return replace(symbol, function=next((n for n in names if n in calls), symbol.function))


class Abi:
    def __init__(self, headers: Headers, absent: list[str], calls: Container[str] = ()) -> None:
        """A revision that `calls` names, such as cuMulticastBindMem_v2, becomes a function of its
        own, with those that follow it."""
        self.public = headers.read(PUBLIC_HEADERS, [])
        # NVIDIA's own build sets this, which uncovers the older and the per-thread forms.
        internal = headers.read(ALL_HEADERS, ["__CUDA_API_VERSION_INTERNAL"])
        self.symbols = sorted(map(parse_symbol, {*self.public, *internal} - set(absent)))
        self.forms = _by_function(self.symbols)
        self.procs = self._match_versions(headers)
        self.symbols = sorted(_set_apart(symbol, calls) for symbol in self.symbols)
        self.forms = _by_function(self.symbols)
        self.by_name = {symbol.name: symbol for symbol in self.symbols}

    def newest(self, function: str) -> Symbol:
        if function not in self.forms:
            raise GeneratorError(f"the headers declare no {function}; check its spelling")
        return max(form for form in self.forms[function] if not form.per_thread)

    def _match_versions(self, headers: Headers) -> list[Proc]:
        """The nth typedef of a function, by version, is the type of its nth revision."""
        versions: dict[tuple[str, bool], list[int]] = defaultdict(list)
        for name in headers.typedefs:
            if name.startswith("PFN_cu"):
                typedef = parse_symbol(name.removeprefix("PFN_"))
                versions[typedef.function, typedef.per_thread].append(typedef.revision)
        procs = []
        for (function, per_thread), steps in versions.items():
            forms = [f for f in self.forms.get(function, []) if f.per_thread == per_thread]
            if forms and len(forms) != len(steps):
                raise GeneratorError(f"{function}: {len(steps)} typedefs for {len(forms)} symbols")
            procs += [
                Proc(function, per_thread, version, form.name)
                for version, form in zip(sorted(steps), forms, strict=False)
            ]
        return sorted(procs)
