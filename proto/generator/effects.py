"""Holds each method that names a stream or an event to a stated effect on it. The header says which
those are, so a new one can't be served until someone has thought about its order."""

from .headers import Array, CType, Pointer, Record, alias_names, resolve
from .model import Call

STREAM, EVENT = "CUstream", "CUevent"
# Each of codec/cuda/effect.h, with the handles that it can't do without.
EFFECTS: dict[str, set[str]] = {
    "none": set(),
    "work": set(),
    "join": {STREAM},
    "open_wait": set(),
    "work_if_idle": set(),
    "destroy": {STREAM},
    "record": {STREAM, EVENT},
    "record_context": {EVENT},
    "wait_event": {EVENT},
    "compare": {EVENT},
    "query": set(),
    "synchronize": set(),
}
PROVING = {"compare", "query", "synchronize"}


def _handles_in(ctype: CType, within: tuple[Record, ...] = ()) -> set[str]:
    if found := {STREAM, EVENT} & set(alias_names(ctype)):
        return found
    inner = resolve(ctype)
    if isinstance(inner, Record) and inner not in within:
        return set().union(*(_handles_in(m.ctype, (*within, inner)) for m in inner.members))
    if isinstance(inner, Pointer):
        return _handles_in(inner.target, within)
    return _handles_in(inner.element, within) if isinstance(inner, Array) else set()


def handles_named(call: Call) -> set[str]:
    given = {slot.c_name for slot in call.inputs} | {o.name for o in call.outputs if o.also_read}
    return set().union(*(_handles_in(v.ctype) for v in call.sent if v.name in given))


def c_name(call: Call) -> str:
    """The method's `enum vgpu_effect`, once it has been checked."""
    effect, named = call.note.text("effect"), handles_named(call)
    if (effect or named) and effect not in EFFECTS:
        raise call.note.error(
            f"say what it does to its stream or event: effect is one of {', '.join(EFFECTS)}"
        )
    if missing := EFFECTS.get(effect, set()) - named:
        raise call.note.error(f'effect = "{effect}" needs a {min(missing)}, and it names none')
    if effect in PROVING and not (
        call.note.flag("reports") and call.note.text("class") == "waited"
    ):
        raise call.note.error(
            f'effect = "{effect}" shows that work is complete, so it must be waited, with reports'
        )
    return f"VGPU_EFFECT_{(effect or 'none').upper()}"
