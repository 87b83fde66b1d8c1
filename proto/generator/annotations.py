"""Loads the annotation file. proto/README.md explains its keys."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import GeneratorError

CLASSES = ("local", "cached", "posted", "waited")
POINTER_KEYS = {"in", "out", "inout", "address", "omit", "refuse", "select"}
SEND_KEYS = ("always_posted", "no_late_error", "any_context", "takes_null", "in_capture")
CALL_KEYS = POINTER_KEYS | {
    *("class", "hand", "via", "blocking_form_of", "add", "creates", "destroys", "posted_if"),
    *("guard", "reports", "always", "forgets", "before_init", "to_stub", "requires", "proves"),
    *("untracked", "hot", "charge", "overtakes", "ahead", "effect", "options", *SEND_KEYS),
    *("cached_if", "defaults", "no_device", "frees", "allocates"),
}
TYPE_KEYS = POINTER_KEYS | {"cases", "travels_as", "union_as"}
POINTER_SPEC = re.compile(r"(\w+)(?:\[(\*?\w+(?:-\d)?)\])?")


@dataclass(frozen=True)
class PointerUse:
    direction: str
    length: str | None


class Note:
    """What the annotations say of one call or one type."""

    def __init__(self, subject: str, entries: dict[str, Any], allowed: set[str]) -> None:
        self.subject = subject
        self._entries = entries
        if unknown := entries.keys() - allowed:
            raise self.error(f"unknown key {min(unknown)}; use {', '.join(sorted(allowed))}")
        self.pointers = {
            name: PointerUse(direction, length)
            for direction in ("in", "out", "inout")
            for name, length in map(self._parse_pointer, self.words(direction))
        }

    def error(self, text: str) -> GeneratorError:
        return GeneratorError(f"{self.subject}: {text}")

    def text(self, key: str) -> str:
        return str(self._entries.get(key, ""))

    def words(self, key: str) -> list[str]:
        return self.text(key).split()

    def flag(self, key: str) -> bool:
        return bool(self._entries.get(key, False))

    def table(self, key: str) -> dict[str, str]:
        return dict(self._entries.get(key, {}))

    def check_names(self, known: set[str]) -> None:
        """A misspelt name must not pass for a rule that applies."""
        named = {*self.pointers, *self.table("select"), *self.table("cases").values()}
        for key in ("address", "omit", "refuse", "creates", "destroys"):
            named.update(self.words(key))
        for use in self.pointers.values():
            named.update(re.findall(r"[A-Za-z_]\w*", use.length or ""))
        if unknown := named - known - {""}:
            raise self.error(f"it has no {min(unknown)}, only {', '.join(sorted(known))}")

    def _parse_pointer(self, spec: str) -> tuple[str, str | None]:
        found = POINTER_SPEC.fullmatch(spec)
        if not found:
            raise self.error(f"cannot read {spec!r}; write name, name[length] or name[*length]")
        return found[1], found[2]


class Annotations:
    def __init__(self, path: Path, call_keys: set[str] = CALL_KEYS, usual_class: str = "") -> None:
        try:
            top = tomllib.loads(path.read_text())
        except tomllib.TOMLDecodeError as error:
            raise GeneratorError(f"{path}: {error}") from error
        symbols = top.get("symbols", {})
        self.undeclared: list[str] = symbols.get("undeclared", [])
        self.absent: list[str] = symbols.get("absent", [])
        self.adapted_by_hand: list[str] = symbols.get("adapted_by_hand", [])
        self.retired: list[str] = symbols.get("retired", [])
        self.setters: str = symbols.get("setters", "")
        self.unserved: dict[str, str] = top.get("unserved", {})
        self.handles: dict[str, str] = top.get("handles", {})
        self.calls = {
            name: Note(name, {"class": usual_class, **entries}, call_keys)
            for name, entries in top.get("calls", {}).items()
        }
        self.types = {k: Note(k, v, TYPE_KEYS) for k, v in top.get("types", {}).items()}
        for note in self.calls.values():
            if note.text("class") not in CLASSES:
                raise note.error(f"give it a class: {', '.join(CLASSES)}")

    def of_type(self, name: str) -> Note:
        return self.types.get(name) or Note(name, {}, TYPE_KEYS)
