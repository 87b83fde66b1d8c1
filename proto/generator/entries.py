"""Emits the stub's exported functions. Older and per-thread forms are adapters onto one body."""

from . import ctext
from .abi import Symbol
from .callers import CALL, caller_name
from .headers import CType, Number, Pointer, Variable, alias_names, identity, resolve
from .model import Call, Model
from .shapes import block

UNSIGNED, SIZE = Number("unsigned int"), Number("unsigned long")


def _has_short_address(ctype: CType) -> bool:
    """The forms from before CUDA 3.2 keep device addresses in 32 bits, where none fits."""
    if isinstance(ctype, Pointer):
        return _has_short_address(ctype.target)
    return "CUdeviceptr_v1" in alias_names(ctype)


def _body_name(call: Call) -> str:
    return f"vgpu_{call.name}" if call.by_hand("stub") else caller_name(call)


def _adapt(call: Call, symbol: str, old: list[Variable], defaults: dict[str, str]) -> list[str]:
    """Calls the body, matching parameters by name. `defaults` has those that came later."""
    new = call.parameters
    if [identity(v.ctype) for v in old] == [identity(v.ctype) for v in new]:
        return [f"result = {_body_name(call)}({', '.join(['&call', *(v.name for v in old)])});"]
    left = {variable.name.lower(): variable for variable in old}
    before, arguments, after, missing = [], ["&call"], [], []
    for wanted in new:
        given = left.pop(wanted.name.lower(), None)
        pair = given and (identity(given.ctype), identity(wanted.ctype))
        if not given or not pair:
            arguments.append(defaults.get(wanted.name, ""))
            missing += [] if wanted.name in defaults else [wanted.name]
        elif pair[0] == pair[1] or (resolve(given.ctype), pair[1]) == (UNSIGNED, SIZE):
            arguments.append(given.name)
        elif pair == (("*", UNSIGNED), ("*", SIZE)):
            before.append(f"size_t wide_{given.name} = 0;")
            arguments.append(f"{given.name} ? &wide_{given.name} : NULL")
            after.append(f"if (result == CUDA_SUCCESS && {given.name})")
            after.append(f"    *{given.name} = (unsigned)VGPU_MIN(wide_{given.name}, UINT_MAX);")
        else:
            left[given.name] = given
    if left:
        raise call.note.error(
            f"{symbol}'s {min(left)} has no match in the newest form; list it in adapted_by_hand"
        )
    if missing:
        raise call.note.error(
            f"{symbol} has no {missing[0]}. If one value means what that form does, give it as "
            f'defaults = {{ {missing[0]} = "VALUE" }}; otherwise give {call.symbol} its own line'
        )
    return [*before, f"result = {_body_name(call)}({', '.join(arguments)});", *after]


def _default_stream(call: Call) -> dict[str, str]:
    return {v.name: "NULL" for v in call.parameters if "CUstream" in alias_names(v.ctype)}


def _route(model: Model, call: Call, parameters: list[Variable]) -> list[str]:
    """Names what may say which host the call is for. A stream says it best, even one left out."""
    if call.note.text("class") == "local":
        return []

    def named(*types: str) -> list[str]:
        return [v.name for v in parameters if set(types) & set(alias_names(v.ctype))]

    if any("CUstream" in alias_names(variable.ctype) for variable in call.parameters):
        steps = [f"vgpu_route_by_stream(&call, {[*named('CUstream'), 'NULL'][0]});"]
    else:
        handles = named(*model.annotations.handles)
        steps = [f"vgpu_route_by_handle(&call, (uintptr_t){name});" for name in handles]
        steps += [f"vgpu_route_by_address(&call, {name});" for name in named("CUdeviceptr")]
        steps += [f"vgpu_route_by_device(&call, {name});" for name in named("CUdevice")]
    return block("if (vgpu_has_several_hosts())", steps) if steps else []


def _entry(model: Model, call: Call, symbol: Symbol) -> list[str]:
    parameters = model.headers.functions[symbol.name]
    target = model.calls.get(call.note.text("blocking_form_of"), call)
    flags = {
        "VGPU_CALL_PER_THREAD": symbol.per_thread,
        "VGPU_CALL_BLOCKING": target is not call,
        "VGPU_CALL_BEFORE_INIT": call.note.flag("before_init"),
    }
    plain = symbol.name.removesuffix("_ptsz")
    if plain in model.annotations.adapted_by_hand:
        arguments = ", ".join(["&call", *(v.name for v in parameters)])
        work = [f"result = vgpu_{plain}_old({arguments});"]
    else:
        defaults = call.note.table("defaults") if target is call else _default_stream(target)
        work = _adapt(target, symbol.name, parameters, defaults)
    chosen = " | ".join(flag for flag, is_set in flags.items() if is_set) or "0"
    body = [
        "struct vgpu_call call;",
        f"CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_{call.name}, {chosen});",
        "if (result == CUDA_SUCCESS) {",
        *(f"    {line}" for line in _route(model, target, parameters) + work),
        "}",
        "return vgpu_call_fini(&call, result);",
    ]
    return ctext.function(f"VGPU_EXPORT CUresult {symbol.name}({ctext.declare(parameters)})", body)


def served_symbols(model: Model) -> dict[Symbol, Call]:
    return {
        symbol: call
        for call in model.calls.values()
        for symbol in model.abi.forms.get(call.name, [])
        if symbol.name not in model.annotations.retired
        and not any(_has_short_address(v.ctype) for v in model.headers.functions[symbol.name])
    }


def _hand_written(model: Model) -> list[str]:
    bodies = {
        f"vgpu_{call.name}": call.parameters
        for call in model.calls.values()
        if call.symbol and call.by_hand("stub")
    }
    for name in model.annotations.adapted_by_hand:
        bodies[f"vgpu_{name}_old"] = model.headers.functions[name]
    return [
        f"CUresult {name}({ctext.declare(variables, CALL)});" for name, variables in bodies.items()
    ]


def _unserved(names: list[str]) -> list[str]:
    """They read no argument, so one signature does for all; hence no cuda.h here."""
    lines = ["int vgpu_unserved(const char *symbol, atomic_flag *said);", ""]
    for name in names:
        head = f'__attribute__((visibility("default"))) int {name}(void)'
        body = [
            "static atomic_flag said = ATOMIC_FLAG_INIT;",
            f'return vgpu_unserved("{name}", &said);',
        ]
        lines += [f"{head};", *ctext.function(head, body)]
    return lines


def emit(model: Model) -> dict[str, str]:
    served = served_symbols(model)
    exported = [symbol.name for symbol in model.abi.symbols] + model.annotations.undeclared
    unserved = sorted(set(exported) - {symbol.name for symbol in served})
    entries = [line for symbol, call in served.items() for line in _entry(model, call, symbol)]
    functions = [call.name for call in model.calls.values() if call.symbol]
    includes = [
        "<cudaProfiler.h>",
        "<limits.h>",
        '"proto/stub_bodies.h"',
        '"stub/cuda/core/route.h"',
    ]
    includes.append('"stub/cuda/memory/address_map.h"')
    return {
        "stub_functions.inc": ctext.source([], [f"VGPU_SERVED({name})" for name in functions]),
        "stub_bodies.h": ctext.header(['"proto/stub_callers.h"'], _hand_written(model)),
        # With this defined, cuda.h declares every form, so the compiler checks each signature.
        "stub_entries.c": "#define __CUDA_API_VERSION_INTERNAL\n" + ctext.source(includes, entries),
        "stub_unserved.c": ctext.source(["<stdatomic.h>"], _unserved(unserved)),
        "stub_exports.map": "{\nglobal:\n"
        + "".join(f"    {name};\n" for name in exported)
        + "local:\n    *;\n};\n",
    }
