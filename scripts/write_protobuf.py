"""Generates the Python code of each .proto file in the package. `--check` only compares it.

The code is committed, so that building gpuward needs no protobuf compiler.
"""

import re
import sys
import tempfile
import tomllib
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "agent"


def generate() -> dict[Path, str]:
    """The text of each generated file, by the path where it belongs."""
    protos = sorted(str(path) for path in (SOURCES / "gpuward").rglob("*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--proto_path={SOURCES}", f"--python_out={folder}", f"--pyi_out={folder}"]
        if protoc.main(["protoc", *flags, *protos]) != 0:
            sys.exit("protoc has failed")
        return {
            SOURCES / path.relative_to(folder): path.read_text()
            for path in Path(folder).rglob("*_pb2.py*")
        }


def check_floor(code: str) -> None:
    """Generated code refuses to load on a protobuf that is older than its compiler."""
    needed = re.findall(r"Protobuf Python Version: ([\d.]+)", code)[0]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    if f"protobuf>={needed}" not in project["dependencies"]:
        sys.exit(f"The generated code needs `protobuf>={needed}` in pyproject.toml")


def main() -> None:
    files = generate()
    for path, text in files.items():
        if path.exists() and path.read_text() == text:
            continue
        if "--check" in sys.argv:
            sys.exit(f"{path.relative_to(ROOT)} is out of date: run `make docs`")
        path.write_text(text)
    check_floor("".join(files.values()))


if __name__ == "__main__":
    main()
