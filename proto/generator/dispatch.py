"""Emits the worker's handlers, its table of methods, and its table of the driver's functions."""

import re

from . import charging, ctext, effects, names
from .headers import identity
from .model import Call, Model, Output
from .shapes import Handle, block, length_of, shape_depth

JOB = "struct vgpu_job *job"
METHOD_FLAGS = ("reports", "proves", "overtakes", "no_device", "allocates")
GRAPH_KINDS = {"VGPU_GRAPH", "VGPU_NODE", "VGPU_EXECUTABLE"}


def _prepare_output(output: Output) -> list[str]:
    name, lines = output.name, []
    count, size = "1", f"sizeof *{name}"
    if output.length:
        count = f"{name}_capacity"
        lines.append(f"size_t {count} = {length_of(output.length)};")
    made = [f"{name} = vgpu_coder_alloc(coder, {count}, {size});"]
    if output.also_read:
        made += block(f"if ({name})", output.slot().unpack("request"))
    return lines + block(f"if (!request->{output.null_field()})", made)


def _unpack_request(call: Call) -> list[str]:
    lines = [
        "struct vgpu_coder *coder = &job->coder;",
        f"const {names.c_type(call.request)} *request = (const void *)message;",
        "(void)request;",
        *(f"{variable.declaration} = {{0}};" for variable in call.sent),
    ]
    steps = [(slot.depth(), slot.unpack("request")) for slot in call.inputs]
    steps += [(shape_depth(output.shape), _prepare_output(output)) for output in call.outputs]
    lines += [line for _, step in sorted(steps, key=lambda step: step[0]) for line in step]
    if call.created:
        name, kind = call.created
        lines += [
            f"__typeof__(*{name}) created = NULL;",
            f"{name} = &created;",
            f"vgpu_job_expect_new(job, {kind}, request->new_id);",
        ]
    lines += ["if (coder->error)", "    return coder->error;"]
    if guard := call.note.text("guard"):
        checks = re.sub(r"\b((?:owns|copies)\w*)\(", r"vgpu_\1(job, ", guard)
        lines += [f"if (!({checks}))", "    return coder->error;"]
    return lines


def _invoke(call: Call) -> list[str]:
    arguments = [variable.name for variable in call.sent]
    if call.by_hand("worker"):
        work = f"vgpu_serve_{call.name}({', '.join(['job', *arguments])})"
    else:
        work = f"VGPU_AWAY(job, vgpu_driver.{call.symbol}({', '.join(arguments)}))"
    lines = [f"CUresult result = {work};"]
    if destroyed := call.note.text("destroys"):
        id_field = f"request->{names.field_name(destroyed)}"
        lines.insert(0, f"vgpu_job_doom(job, {id_field}, true);")
        lines.append(f"vgpu_job_unbind(job, {id_field}, result);")
    if call.note.text("charge") == "refresh":
        lines.append("vgpu_quota_refresh(job);")
    if call.created:
        lines += ["if (result == CUDA_SUCCESS)", "    result = vgpu_job_bind(job, created);"]
    return lines


def _pack_reply(call: Call) -> list[str]:
    if not call.outputs:
        return ["return result;"]
    wire = names.c_type(call.reply)
    packing = [f"*reply = ({wire}){names.c_initializer(call.reply)};"]
    for output in call.outputs:
        packing += block(f"if ({output.name})", output.slot().pack("reply"))
    wanted = "" if call.note.flag("always") else " && result == CUDA_SUCCESS"
    return [
        f"{wire} *reply = vgpu_coder_alloc(coder, 1, sizeof *reply);",
        *block(f"if (reply{wanted})", [*packing, "job->reply = &reply->base;"]),
        "return result ? result : coder->error;",
    ]


def _uses_graph(call: Call) -> bool:
    kinds = {slot.shape.kind for slot in call.inputs if isinstance(slot.shape, Handle)}
    return bool(kinds & GRAPH_KINDS) and not call.note.text("destroys")


def _handlers(methods: list[Call]) -> list[str]:
    lines, rows = [], []
    for call in methods:
        head = f"static CUresult handle_{call.name}({JOB}, const ProtobufCMessage *message)"
        lines += ctext.function(head, _unpack_request(call) + _invoke(call) + _pack_reply(call))
        noted = [call.note.flag(key) for key in METHOD_FLAGS]
        frees = call.note.flag("frees") or bool(call.note.text("destroys"))
        flags = ", ".join(f"{flag:d}" for flag in [*noted, frees, _uses_graph(call)])
        rows.append(
            f'    [{names.c_method(call.name)}] = {{"{call.name}", '
            f"&{names.c_descriptor(call.request)}, handle_{call.name}, "
            f"{effects.c_name(call)}, {flags}}},"
        )
    return [
        *lines,
        "const struct vgpu_method vgpu_methods[] = {",
        *rows,
        "};",
        "const size_t vgpu_method_count = VGPU_COUNT(vgpu_methods);",
    ]


def _driver_rows(model: Model) -> list[str]:
    """Each of the driver's functions, and an older symbol that can stand in for it, if any."""
    rows = []
    for name in sorted(set(model.abi.public)):
        symbol, functions = model.abi.by_name[name], model.headers.functions
        signature = [identity(variable.ctype) for variable in functions[name]]
        older = [
            f'"{form.name}"'
            for form in model.abi.forms[symbol.function]
            if form.revision < symbol.revision
            and not form.per_thread
            and [identity(variable.ctype) for variable in functions[form.name]] == signature
        ]
        rows.append(f"VGPU_DRIVER_FUNCTION({name}, {older[-1] if older else 'NULL'})")
    return rows


def emit(model: Model) -> dict[str, str]:
    methods = [call for call in model.methods if not call.note.flag("to_stub")]
    charging.check(methods)
    bodies = [
        f"CUresult vgpu_serve_{call.name}({ctext.declare(call.sent, JOB)});"
        for call in methods
        if call.by_hand("worker")
    ]
    includes = [
        '"host/worker/core/handles.h"',
        '"host/worker/memory/address_map.h"',
        '"host/worker/quota/quota.h"',
    ]
    includes += ['"proto/cuda_coders.h"', '"proto/worker_bodies.h"']
    return {
        "worker_bodies.h": ctext.header(['"host/worker/core/job.h"', '"proto/session.h"'], bodies),
        "worker_dispatch.c": ctext.source(includes, _handlers(methods)),
        "worker_driver.inc": ctext.source([], _driver_rows(model)),
    }
