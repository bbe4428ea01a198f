"""Each vendor's backend module keeps to what `gpuward.sources.vendors` asks of it."""

import subprocess
import sys

FIND_EVERY_LIBRARY = """
import contextlib, sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace as Settings

from gpuward.model.vendors import Vendor
from gpuward.sources import vendors
from gpuward.sources.libraries import NotFoundError

folder = Path(sys.argv[1])
settings = Settings(
    host=Settings(root=folder, validations=folder), dcu=Settings(dmi_library="auto")
)
for vendor in Vendor:
    module = import_module(vendor.spec.backend)
    assert callable(module.open_backend)
    with contextlib.suppress(NotFoundError):
        module.find_libraries("auto", settings)
    assert not vendors.has_partitioned_fabric(vendor, settings)
print(sorted({"pynvml", "gpuward._fast.engine"} & sys.modules.keys()))
"""


def test_finding_a_library_imports_nothing_that_calls_one(tmp_path):
    command = [sys.executable, "-c", FIND_EVERY_LIBRARY, str(tmp_path)]
    assert subprocess.check_output(command, text=True, timeout=60) == "[]\n"
