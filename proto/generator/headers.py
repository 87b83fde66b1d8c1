"""Reads C headers with pycparser, into the few facts that the generator needs."""

import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pycparser
from pycparser import c_ast, c_generator

from . import GeneratorError

# The system's headers use extensions that pycparser lacks, and the graphics headers may not be
# installed. Each is replaced by an empty file, and these are the names that CUDA takes from them.
FOREIGN_HEADERS = ["stdlib.h", "stdint.h", "GL/gl.h", "EGL/egl.h", "EGL/eglext.h", "vdpau/vdpau.h"]
PRELUDE = """
typedef unsigned long size_t, uint64_t;
typedef unsigned int uint32_t, GLuint, GLenum, VdpDevice, VdpVideoSurface, VdpOutputSurface;
typedef int EGLint, VdpGetProcAddress;
typedef void *EGLImageKHR, *EGLStreamKHR, *EGLSyncKHR;
"""


@dataclass(frozen=True)
class Number:
    """An arithmetic type or void, in C's own words."""

    words: str


@dataclass(frozen=True)
class Alias:
    name: str
    target: "CType"


@dataclass(frozen=True)
class Pointer:
    target: "CType"


@dataclass(frozen=True)
class Array:
    element: "CType"


@dataclass(frozen=True)
class Code:
    """A function type."""


@dataclass(eq=False)
class Record:
    """A struct or union. One that the headers never define has no members."""

    is_union: bool
    members: list["Variable"] = field(default_factory=list)
    names: list[str] = field(default_factory=list)


CType = Number | Alias | Pointer | Array | Code | Record


@dataclass(frozen=True)
class Variable:
    """A parameter or member. An anonymous member has an empty name."""

    name: str
    ctype: CType
    declaration: str


def resolve(ctype: CType) -> CType:
    while isinstance(ctype, Alias):
        ctype = ctype.target
    return ctype


def alias_names(ctype: CType) -> list[str]:
    return [ctype.name, *alias_names(ctype.target)] if isinstance(ctype, Alias) else []


def identity(ctype: CType) -> object:
    """A value that is equal for two spellings of one type."""
    ctype = resolve(ctype)
    return ("*", identity(ctype.target)) if isinstance(ctype, Pointer) else ctype


def _rename(parameter: Variable, name: str) -> Variable:
    """In generated code and in every reply, `result` is the call's own."""
    name = "results" if name == "result" else name
    return Variable(
        name, parameter.ctype, re.sub(rf"\b{parameter.name}\b", name, parameter.declaration)
    )


class Headers:
    """The typedefs, enums and functions of everything read so far. The first reading of a name
    stands, so that one struct is one Record however many times it is read."""

    def __init__(
        self, include_dirs: list[Path], compiler: str, names: dict[str, list[str]] | None = None
    ) -> None:
        """`names` has the names that functions' parameters are to get, whatever the header's."""
        self._names = names or {}
        self.typedefs: dict[str, Alias] = {}
        self.enums: dict[str, list[str]] = {}
        self.functions: dict[str, list[Variable]] = {}
        self._tags: dict[str, Record] = {}
        self._include_dirs = include_dirs
        self._compiler = compiler

    def read(self, files: list[str], defines: list[str]) -> list[str]:
        """Returns the functions that these files declare."""
        source = PRELUDE + "".join(f"#include <{name}>\n" for name in files)
        declared = []
        for node in pycparser.CParser().parse(self._preprocess(source, defines)).ext:
            if isinstance(node, c_ast.Typedef):
                self._add_typedef(node)
            elif isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.FuncDecl):
                self.functions.setdefault(node.name, self._parameters(node.type, node.name))
                declared.append(node.name)
        return declared

    def parse_parameters(self, text: str) -> list[Variable]:
        used = sorted(set(re.findall(r"\w+", text)) & self.typedefs.keys())
        source = "".join(f"typedef int {name};" for name in used) + f"void f({text});"
        return self._parameters(pycparser.CParser().parse(source).ext[-1].type)

    def _preprocess(self, source: str, defines: list[str]) -> str:
        with tempfile.TemporaryDirectory() as empty:
            for name in FOREIGN_HEADERS:
                Path(empty, name).parent.mkdir(exist_ok=True)
                Path(empty, name).touch()
            command = [self._compiler, "-E", "-P", "-std=c11", "-nostdinc"]
            command += [f"-D{name}" for name in ["__attribute__(x)=", "_Alignas(x)=", *defines]]
            command += [f"-I{folder}" for folder in [empty, *self._include_dirs]]
            done = subprocess.run([*command, "-"], input=source, capture_output=True, text=True)
        if done.returncode != 0:
            raise GeneratorError(f"the headers do not preprocess:\n{done.stderr}")
        return done.stdout

    def _add_typedef(self, node: Any) -> None:
        if node.name in self.typedefs:
            return
        alias = self.typedefs[node.name] = Alias(node.name, self._ctype(node.type))
        if isinstance(record := resolve(alias), Record):
            record.names.append(node.name)
        if isinstance(enum := node.type.type, c_ast.Enum) and enum.values:
            self.enums[node.name] = [item.name for item in enum.values.enumerators]

    def _parameters(self, function: Any, symbol: str = "") -> list[Variable]:
        given = [self._variable(node) for node in function.args.params if node.name]
        names = self._names.get(symbol, [variable.name for variable in given])
        if len(names) != len(given):
            raise GeneratorError(
                f"{symbol} has {len(given)} parameters, and {len(names)} committed names; "
                "correct its line in the .names file"
            )
        return list(map(_rename, given, names))

    def _variable(self, node: Any) -> Variable:
        return Variable(
            node.name or "", self._ctype(node.type), c_generator.CGenerator().visit(node)
        )

    def _ctype(self, node: Any) -> CType:
        match node:
            case c_ast.TypeDecl():
                return self._ctype(node.type)
            case c_ast.PtrDecl():
                return Pointer(self._ctype(node.type))
            case c_ast.ArrayDecl():
                return Array(self._ctype(node.type))
            case c_ast.FuncDecl():
                return Code()
            case c_ast.Enum():
                return Number("int")
            case c_ast.Struct() | c_ast.Union():
                return self._record(node)
        words = " ".join(node.names)
        return self.typedefs.get(words) or Number(words)

    def _record(self, node: Any) -> Record:
        record = Record(isinstance(node, c_ast.Union))
        if node.name:
            record = self._tags.setdefault(node.name, record)
        if node.decls and not record.members:
            record.members = [self._variable(member) for member in node.decls]
        return record
