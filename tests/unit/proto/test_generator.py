"""The generator refuses what it can't be sure of, and never changes a number."""

import functools
import os
import re
import tempfile
import unittest
from pathlib import Path

from proto.generator import GeneratorError, callers, dispatch, entries, tables
from proto.generator.abi import Abi
from proto.generator.annotations import Annotations
from proto.generator.headers import Headers
from proto.generator.model import Model
from proto.generator.schema import write_schema

HEADERS = Headers([Path(os.environ["CUDA_INCLUDE"])], "cc")

NAME = 'cuDeviceGetName = { class = "cached", out = "name[len]" }'
COUNT = 'cuDeviceGetCount = { class = "cached", out = "count" }'


@functools.cache
def abi_with(own_lines):
    return Abi(HEADERS, [], own_lines)


def model_of(*lines):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("\n".join(['[handles]\nCUstream = "VGPU_STREAM"\n[calls]', *lines]))
        file.flush()
        annotations = Annotations(Path(file.name))
    return Model(
        HEADERS, abi_with(frozenset(n for n in annotations.calls if "_v" in n)), annotations
    )


class Effects(unittest.TestCase):
    def refuses(self, text, line):
        with self.assertRaisesRegex(GeneratorError, re.escape(text)):
            callers.emit(model_of(line))

    def test_a_call_that_names_a_stream_needs_one(self):
        self.refuses("say what it does", 'cuStreamQuery = { class = "waited" }')
        self.refuses("say what it does", 'cuStreamQuery = { class = "waited", effect = "ask" }')

    def test_it_must_suit_the_handles(self):
        self.refuses("needs a CUevent", 'cuStreamQuery = { class = "waited", effect = "record" }')

    def test_a_proof_of_completion_must_report_errors(self):
        self.refuses("with reports", 'cuStreamQuery = { class = "waited", effect = "query" }')

    def test_it_reaches_the_caller(self):
        line = 'cuStreamQuery = { class = "waited", effect = "query", reports = true }'
        self.assertIn("VGPU_EFFECT_QUERY", callers.emit(model_of(line))["stub_callers.c"])


class Refusals(unittest.TestCase):
    def refuses(self, text, *lines):
        with self.assertRaisesRegex(GeneratorError, re.escape(text)):
            entries.emit(model_of(*lines))

    def test_an_unclassified_pointer(self):
        self.refuses("the pointer count is unclassified", 'cuDeviceGetCount = { class = "waited" }')

    def test_an_unclassified_pointer_inside_a_struct(self):
        self.refuses(
            "CUDA_MEMCPY2D: the pointer srcHost is unclassified",
            'cuMemcpy2D = { class = "waited", in = "pCopy" }',
        )

    def test_a_handle_of_an_unlisted_type(self):
        self.refuses("the pointer hEvent is unclassified", 'cuEventQuery = { class = "waited" }')

    def test_a_union_with_no_selector(self):
        self.refuses(
            "the union value needs select",
            'cuStreamSetAttribute = { class = "waited", in = "value" }',
        )

    def test_misspellings(self):
        self.refuses("it has no length", NAME.replace("[len]", "[length]"))
        self.refuses("unknown key output", NAME.replace("out =", "output ="))
        self.refuses("give it a class", NAME.replace("cached", "quick"))
        self.refuses("declare no cuDeviceGetNames", NAME.replace("Name", "Names"))

    def test_a_posted_call_with_an_output(self):
        self.refuses("a posted call can have no outputs", COUNT.replace("cached", "posted"))

    def test_an_old_form_that_does_not_map_onto_the_new(self):
        self.refuses(
            "cuCtxCreate_v3's",
            'cuCtxCreate = { class = "local", defaults = { ctxCreateParams = "NULL" } }',
        )


class OlderForms(unittest.TestCase):
    BIND = 'cuMulticastBindAddr = { class = "waited" }'

    def entries_of(self, *lines):
        return entries.emit(model_of(*lines))["stub_entries.c"]

    def test_one_that_lacks_a_parameter_gets_no_default(self):
        with self.assertRaisesRegex(GeneratorError, "cuMulticastBindAddr has no dev"):
            self.entries_of(self.BIND)

    def test_an_annotation_gives_one(self):
        text = self.entries_of(self.BIND.replace(" }", ', defaults = { dev = "-2" } }'))
        self.assertIn("cuMulticastBindAddr(&call, mcHandle, -2, mcOffset", text)

    def test_a_default_must_be_for_a_parameter(self):
        with self.assertRaisesRegex(GeneratorError, "no device to give a default"):
            self.entries_of(self.BIND.replace(" }", ', defaults = { device = "0" } }'))

    def test_a_newer_form_may_have_a_line_of_its_own(self):
        text = self.entries_of(self.BIND, self.BIND.replace(" =", "_v2 =", 1))
        self.assertIn("cuMulticastBindAddr(&call, mcHandle, mcOffset", text)
        self.assertIn("cuMulticastBindAddr_v2(&call, mcHandle, dev, mcOffset", text)


class Names(unittest.TestCase):
    def functions_of(self, declaration, names):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "one.h").write_text(declaration)
            headers = Headers([Path(folder)], "cc", names)
            headers.read(["one.h"], [])
        return headers.functions

    def test_a_parameter_keeps_its_committed_name(self):
        found = self.functions_of("int f(int *remainder, int flags);", {"f": ["flags", "old"]})
        self.assertEqual([v.declaration for v in found["f"]], ["int *flags", "int old"])

    def test_a_line_must_name_them_all(self):
        with self.assertRaisesRegex(GeneratorError, "2 parameters, and 1 committed"):
            self.functions_of("int f(int a, int b);", {"f": ["a"]})


class Enums(unittest.TestCase):
    def test_the_last_value_is_no_marker(self):
        text = tables.emit(model_of(NAME))["cuda_enums.h"]
        self.assertIn("LAST_CUatomicOperation CU_ATOMIC_OPERATION_FLOAT_MAX\n", text)
        self.assertIn("LAST_CUmemcpySrcAccessOrder CU_MEMCPY_SRC_ACCESS_ORDER_ANY\n", text)
        self.assertNotIn("CU_MEMCPY_SRC_ACCESS_ORDER_INVALID", text)


class Charging(unittest.TestCase):
    ALLOCATE = 'cuMemAlloc = { class = "waited", out = "dptr" }'

    def emit(self, line, more=""):
        return dispatch.emit(model_of(line.replace(" }", f"{more} }}")))["worker_dispatch.c"]

    def test_an_allocating_call_needs_a_rule(self):
        for line in (
            self.ALLOCATE,
            'cuMemAddressReserve = { class = "waited", out = "ptr" }',
            'cuMemAllocHost = { class = "waited", out = "pp", address = "pp" }',
            'cuMemHostRegister = { class = "waited", address = "p" }',
            'cuMemRetainAllocationHandle = { class = "waited", out = "handle", address = "addr" }',
            'cuCtxSetLimit = { class = "waited" }',
        ):
            with self.subTest(line), self.assertRaisesRegex(GeneratorError, "a charging rule"):
                self.emit(line)

    def test_another_call_needs_none(self):
        self.assertIn("handle_cuDeviceGetCount", self.emit(COUNT))

    def test_a_rule_must_mean_something(self):
        for rule in ("yes", "none", "none: "):
            with self.subTest(rule), self.assertRaisesRegex(GeneratorError, "a charging rule"):
                self.emit(self.ALLOCATE, f', charge = "{rule}"')
        with self.assertRaisesRegex(GeneratorError, 'set hand = "worker"'):
            self.emit(self.ALLOCATE, ', charge = "body"')

    def test_a_rule_is_carried_out(self):
        by_hand = self.emit(self.ALLOCATE, ', charge = "body", hand = "worker"')
        self.assertIn("vgpu_serve_cuMemAlloc(", by_hand)
        self.assertNotIn("vgpu_quota_refresh(", by_hand)
        self.assertIn("vgpu_quota_refresh(", self.emit(self.ALLOCATE, ', charge = "refresh"'))


class Numbers(unittest.TestCase):
    def test_a_new_method_takes_a_new_number_wherever_it_is_listed(self):
        first = write_schema(model_of(NAME), "")
        second = write_schema(model_of(COUNT, NAME), first)
        self.assertIn("METHOD_cuDeviceGetName = 1;\n  METHOD_cuDeviceGetCount = 2;", second)

    def test_a_field_keeps_its_committed_number(self):
        committed = write_schema(model_of(NAME), "").replace("len = 1;", "len = 9;")
        self.assertIn("int32 len = 9;", write_schema(model_of(NAME), committed))

    def test_nothing_leaves_the_schema_or_changes_its_type(self):
        committed = write_schema(model_of(COUNT, NAME), "")
        with self.assertRaisesRegex(GeneratorError, "METHOD_cuDeviceGetCount` would leave"):
            write_schema(model_of(NAME), committed)
        with self.assertRaisesRegex(GeneratorError, "uint64 len` would leave"):
            write_schema(model_of(COUNT, NAME), committed.replace("int32 len", "uint64 len"))
