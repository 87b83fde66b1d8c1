"""NVML's generator serves only queries, and leaves no symbol without an answer."""

import os
import re
import tempfile
import unittest
from pathlib import Path

from proto.generator import GeneratorError
from proto.generator.files import check_or_update
from proto.generator.headers import Headers
from proto.generator.nvml.coverage import write_coverage
from proto.generator.nvml.model import Nvml
from proto.generator.schema import write_schema

HEADERS = Headers([Path(os.environ["NVML_INCLUDE"])], "cc")


def model_of(*lines):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("\n".join(['[symbols]\nsetters = "Set[A-Z]"\n[calls]', *lines]))
        file.flush()
        return Nvml(HEADERS, Path(file.name))


class Generator(unittest.TestCase):
    def refuses(self, text, *lines):
        with self.assertRaisesRegex(GeneratorError, re.escape(text)):
            write_coverage(model_of(*lines))

    def test_a_setter(self):
        self.refuses("only queries are served", "nvmlDeviceSetEccMode = {}")

    def test_an_older_form_with_another_struct(self):
        self.refuses(
            "nvmlDeviceGetMemoryInfo has other parameters",
            'nvmlDeviceGetMemoryInfo_v2 = { out = "memory", older = "nvmlDeviceGetMemoryInfo" }',
        )

    def test_text_with_no_length(self):
        self.refuses("name is text", 'nvmlDeviceGetName = { out = "name" }')

    def test_a_symbol_with_no_reason(self):
        self.refuses("no reason in [unserved]")

    def test_a_schema_that_has_drifted(self):
        schema = write_schema(model_of('nvmlDeviceGetMemoryInfo_v2 = { out = "memory" }'), "")
        self.assertIn("uint64 reserved = 2;", schema)
        self.assertNotIn("version", schema)
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(schema.replace("reserved", "spare"))
            file.flush()
            with self.assertRaisesRegex(GeneratorError, "differs from what its sources give"):
                check_or_update(Path(file.name), schema, update=False)
