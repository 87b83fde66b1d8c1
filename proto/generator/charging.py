"""Holds each call that may allocate to a charging rule. The header says which those are, so one
that a later toolkit adds can't be served until someone has thought about its memory."""

import re

from .headers import CType, Number, Pointer, Record, alias_names, resolve
from .model import Call

# A call that can give one of these may have made it.
HAS_MEMORY = {
    *("CUdeviceptr", "CUarray", "CUmipmappedArray", "CUmemGenericAllocationHandle"),
    *("CUmemoryPool", "CUcontext", "CUgreenCtx", "CUmodule", "CUlibrary", "CUgraphExec"),
}
# These take memory, or keep it alive, and may give nothing back.
VERBS = re.compile(r"Alloc|MemMap|HostRegister|Load|Upload|Import|Bind|SetLimit|GraphLaunch")
ALLOCATION_NODE = "CUDA_MEM_ALLOC_NODE_PARAMS"
RULE = re.compile(r"body|refresh|lookup|none: \S.*")


def _describes_allocation(ctype: CType) -> bool:
    if any(name.startswith(ALLOCATION_NODE) for name in alias_names(ctype)):
        return True
    found = resolve(ctype)
    return isinstance(found, Record) and any(_describes_allocation(m.ctype) for m in found.members)


def _may_give_memory(ctype: CType) -> bool:
    pointer = resolve(ctype)
    if not isinstance(pointer, Pointer):
        return False
    return bool(HAS_MEMORY & set(alias_names(pointer.target))) or _describes_allocation(
        pointer.target
    )


def _is_new_address(call: Call, name: str, ctype: CType) -> bool:
    is_output = any(output.name == name for output in call.outputs)
    pointer = resolve(ctype)
    return (
        is_output
        and isinstance(pointer, Pointer)
        and resolve(pointer.target) == Pointer(Number("void"))
    )


def may_allocate(call: Call) -> bool:
    if not call.symbol:
        return False
    lists = {name for name, use in call.note.pointers.items() if use.length}
    return bool(VERBS.search(call.name)) or any(
        _may_give_memory(variable.ctype) or _is_new_address(call, variable.name, variable.ctype)
        for variable in call.parameters
        if variable.name not in lists
    )


def check(methods: list[Call]) -> None:
    for call in methods:
        rule = call.note.text("charge")
        if (rule or may_allocate(call)) and not RULE.fullmatch(rule):
            raise call.note.error(
                'it may allocate, so it needs a charging rule: charge = "body", "refresh", '
                '"lookup" or "none: REASON"'
            )
        if rule == "body" and not call.by_hand("worker"):
            raise call.note.error('charge = "body" needs a body that charges; set hand = "worker"')
