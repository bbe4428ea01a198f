"""The shipped PTX against NVIDIA's assembler and against the C, and our calls against cuda.h."""

import ctypes
import importlib.metadata
import itertools
import math
import random
import re
import subprocess
import sys

import pytest

from gpuward.sources.load_test import arithmetic, cuda, errors, reference
from gpuward.sources.load_test import memory as memory_test
from gpuward.sources.load_test.arithmetic import count_votes
from gpuward.sources.load_test.device import Device
from gpuward.sources.load_test.findings import Findings
from gpuward.sources.load_test.formats import FORMATS, MEMORY_MODULE, THREADS
from gpuward.sources.load_test.reference import Ballot, Pattern, Report
from tests.support import ptx
from tests.support.tools import ROOT

PACKAGE = ROOT / "agent/gpuward/sources/load_test"
TARGETS = (60, 70, 75, 80, 86, 87, 89, 90, 100, 103, 120)
PTX_VERSIONS = {60: "6.0", 75: "6.5", 80: "7.0", 89: "8.4"}
each_format = pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)


def from_nvidia(package, name):
    files = importlib.metadata.files(f"nvidia-cuda-{package}-cu12")
    return next(file.locate() for file in files if file.name == name)


def kernel_of(module, name):
    return ptx.Kernel((PACKAGE / f"sm_{module}.ptx").read_text(), name)


def run_grid(kernel, arguments, memory, blocks, threads):
    for block in range(blocks):
        for thread in range(threads):
            position = {"tid": thread, "ntid": threads, "ctaid": block, "nctaid": blocks}
            products = kernel.run(arguments, memory, **position, smid=40 + block)
    return products


def test_the_ptx_was_written_from_the_present_c():
    command = [sys.executable, ROOT / "scripts/write_ptx.py", "--check"]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize("module", PTX_VERSIONS)
def test_it_assembles_for_every_gpu_that_it_is_given_to(module, tmp_path):
    path, output = PACKAGE / f"sm_{module}.ptx", tmp_path / "cubin"
    assert f"\n.version {PTX_VERSIONS[module]}\n.target sm_{module}\n" in path.read_text()
    wanted = {kind.kernel for kind in FORMATS if kind.module == module}
    wanted |= {"fill", "check"} if module == MEMORY_MODULE else set()
    for target in (target for target in TARGETS if target >= module):
        command = [from_nvidia("nvcc", "ptxas"), "-v", f"-arch=sm_{target}", path, "-o", output]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert set(re.findall(r"Compiling entry function '(\w+)'", result.stderr)) == wanted


@each_format
def test_the_ptx_computes_what_the_cpu_does(kind):
    kernel, seed = kernel_of(kind.module, kind.kernel), random.Random(kind.name).getrandbits(64)
    assert [width for width, _ in kernel.parameters] == ["u64", "u64", "u32"]
    ballots = (Ballot * 2).from_buffer(memory := bytearray(2 * ctypes.sizeof(Ballot)))
    run_grid(kernel, (0, seed, 8), memory, blocks=2, threads=4)
    expected = reference.expected_hash(kind.kernel, seed, 8, 4)
    assert [(one.hash, one.threads, one.sm) for one in ballots] == [
        (expected, 4, 40),
        (expected, 4, 41),
    ]
    others = {reference.expected_hash(kind.kernel, seed + 99, 8, 4)}
    others |= {reference.expected_hash(kind.kernel, seed, steps, 4) for steps in (7, 9)}
    assert len(others - {expected}) == 3


@pytest.mark.parametrize(
    "kind", [one for one in FORMATS if "int32" not in one.name], ids=lambda kind: kind.name
)
def test_a_step_does_as_many_operations_as_its_speed_counts(kind):
    operations = 0
    for _, opcode, _ in kernel_of(kind.module, kind.kernel).code:
        if shape := re.match(r"mma.*\.m(\d+)n(\d+)k(\d+)", opcode):
            operations += 2 * math.prod(map(int, shape.groups())) * THREADS // 32
        elif opcode.startswith("fma"):
            operations += 2 * THREADS * (2 if opcode.endswith("x2") else 1)
    assert operations == kind.operations


@pytest.mark.parametrize(
    ("name", "element", "width"),
    [
        ("tensor-fp16", "f16", 16),
        ("tensor-bf16", "bf16", 16),
        ("tensor-tf32", "f32", 32),
        ("tensor-fp64", "f64", 64),
        ("tensor-fp8", "e4m3", 8),
    ],
)
def test_no_tensor_operand_can_overflow_or_be_a_nan(name, element, width, monkeypatch):
    monkeypatch.setitem(ptx.FLOATS, "e4m3", (4, 3))
    (kind,) = (kind for kind in FORMATS if kind.name == name)
    products = run_grid(kernel_of(kind.module, kind.kernel), (0, 5, 20), bytearray(12), 1, 1)
    sizes = {
        abs(ptx.to_number(register >> shift & 2**width - 1, element))
        for _, registers in products
        for register in registers
        for shift in range(0, 32, width)
    }
    assert 0.5 <= min(sizes) < 1 < max(sizes) < 2


@pytest.mark.parametrize("pattern", [Pattern(2**64 - 9), Pattern(77).inverse()])
def test_the_ptx_fills_and_checks_memory_as_the_cpu_does(pattern):
    count, start = 37, ctypes.sizeof(Report)
    report = Report.from_buffer(memory := bytearray(start + 8 * (count + 1)))
    words = (ctypes.c_uint64 * (count + 1)).from_buffer(memory, start)
    run_grid(kernel_of(60, "fill"), (start, count, *pattern), memory, blocks=3, threads=4)
    assert list(words) == [*map(pattern.word, range(count)), 0]
    assert len(set(words[:count])) == count

    def check():
        memory[:start] = bytes(start)
        run_grid(kernel_of(60, "check"), (start, count, *pattern, 0), memory, blocks=3, threads=4)
        return report.wrong, report.blocks, report.index, report.found

    assert check() == (0, 3, 0, 0)
    words[36] ^= 1 << 63
    assert check() == (1, 3, 36, words[36])
    words[12] ^= 1
    words[5] ^= 4
    assert check() == (3, 3, 12, words[12])


@pytest.mark.parametrize(
    ("hashes", "expected", "verdict"),
    [
        ("aaaa", "a", (0, set())),
        ("aaaa", None, (0, set())),
        ("aaba", None, (1, {2})),
        ("bbba", "a", (3, {0, 1, 2})),  # The CPU outweighs a majority, once one SM agrees with it.
        ("bbbc", "a", (1, {3})),
        ("aabb", None, (2, set())),
        ("aa-a", "a", (1, set())),  # A block that never ran does not say where it would have.
        ("bbbb", "a", "not with the CPU"),
        ("----", None, "no block has reported"),
        ("?-??", "a", "no block has reported"),  # Memory that no kernel has written.
    ],
)
def test_the_vote(hashes, expected, verdict):
    ballots = [
        {"-": Ballot(), "?": Ballot(sm, 7, sm)}.get(letter, Ballot(ord(letter), THREADS, sm))
        for sm, letter in enumerate(hashes)
    ]
    if isinstance(verdict, str):
        with pytest.raises(errors.UntestableError, match=verdict):
            count_votes(ballots, expected and ord(expected))
    else:
        assert count_votes(ballots, expected and ord(expected)) == verdict


@pytest.mark.parametrize("seconds_per_step", [2e-8, 5e-7, 1e-4, 0.05])
def test_launches_grow_to_suit_the_device_and_are_still_checked(seconds_per_step):
    """Real GPUs are thousands of times faster than the simulator, and launching costs them time."""
    kind, launches = FORMATS[1], []

    class Device:
        capability = 90

        def compute(self, kind, seed, steps):
            launches.append((seed, steps))
            right = reference.expected_hash(kind.kernel, seed, min(steps, 64), THREADS)
            return [Ballot(right, THREADS, sm) for sm in range(3)], 1e-5 + steps * seconds_per_step

    findings = Findings(kind.name, "", 0, send=lambda part: None)
    arithmetic.run(Device(), kind, findings)
    assert findings.speed == pytest.approx(3 * kind.operations / seconds_per_step, rel=0.01)
    seeds, steps = zip(*launches, strict=True)
    assert max(steps) * seconds_per_step < 0.5
    assert len(set(seeds)) == len(seeds) <= 2 * sum(count <= 64 for count in steps)


def compile_against_cuda_h(*arguments, source=None):
    command = ["cc", "-fsyntax-only", "-w", "-include", from_nvidia("runtime", "cuda.h")]
    result = subprocess.run([*command, *arguments], input=source, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_our_calls_and_constants_are_those_of_cuda_h():
    header = re.sub(r"/\*.*?\*/", "", from_nvidia("runtime", "cuda.h").read_text(), flags=re.S)
    # The header ends with the prototypes of old versions, under the same names.
    prototypes = dict(reversed(re.findall(r"CUresult CUDAAPI (\w+)\((.*?)\);", header, re.S)))
    renamed = dict(re.findall(r"#define (cu\w+) +(?:__CUDA_API_\w+\()?(cu\w+_v\d)", header))
    claims = []
    for name, ours in cuda.SIGNATURES.items():
        plain = name.removesuffix("_v2")
        assert name == renamed.get(plain, name)
        theirs = prototypes[plain if plain in renamed else name].split(",")
        for parameter, our_type in zip(theirs, ours, strict=True):
            its_type = re.sub(r"\w+$", "", parameter.strip())
            claims.append(f"sizeof({its_type}) == {ctypes.sizeof(our_type)}")
            if hasattr(our_type, "contents"):
                claims.append(f"sizeof(*({its_type})0) == {ctypes.sizeof(our_type._type_)}")
    claims += [f"{name} == {value}" for name, value in vars(cuda).items() if name[:3] == "CU_"]
    named = {name: code for name, code in vars(errors).items() if isinstance(code, int)}
    claims += [f"CUDA_ERROR_{name} == {code}" for name, code in named.items()]
    source = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    compile_against_cuda_h("-xc", "-", source=source)
    codes = {int(code) for code in re.findall(r"CUDA_ERROR_\w+ += (\d+)", header)}
    assert errors.HARMLESS | errors.WRONG_LIBRARY <= errors.MEANINGS.keys() <= codes


def test_the_simulator_has_the_signatures_of_cuda_h():
    folders = [f"-I{ROOT / folder}" for folder in ("ext/kernels", "agent/gpuward/sim")]
    compile_against_cuda_h(*folders, "-DGPUWARD_CUDA_ABI_H", ROOT / "ext/sim/cuda.c")


class HostMemory(Device):
    """A device whose memory is the host's. `flip` spoils each word, and `stalls` the timings."""

    memory_bytes = 2**16
    upload = download = open_peer = copy = None

    def __init__(self, flip=0, stalls=(0,)):
        self._flip, self._stalls, self._buffers = flip, itertools.cycle(stalls), []

    def free_bytes(self):
        return self.memory_bytes

    def allocate(self, size):
        self._buffers.append(ctypes.create_string_buffer(size))
        return ctypes.addressof(self._buffers[-1])

    def free(self, address):
        pass

    def fill(self, address, size, pattern):
        reference.fill(address, size, Pattern(pattern.key, pattern.invert ^ self._flip))
        return size / 1000 + next(self._stalls)

    def check(self, address, size, pattern):
        return reference.check(address, size, pattern), size / 1000

    allocate_pinned, check_on_host = allocate, check

    def run_memory_test(self):
        findings = Findings("memory", "", 0, send=lambda part: None)
        memory_test.run(self, findings)
        return findings


def test_a_bit_that_is_wrong_in_every_word_is_the_cards_fault_and_other_data_is_not():
    assert HostMemory(flip=0x10).run_memory_test().wrong
    with pytest.raises(errors.UntestableError, match="nothing like"):
        HostMemory(flip=0x5555555555555555).run_memory_test()


def test_a_busy_host_does_not_make_memory_slow():
    assert HostMemory(stalls=(0, 100)).run_memory_test().speed == pytest.approx(1000)
