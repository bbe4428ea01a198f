"""Runs one thread of a PTX kernel, for the few instructions that ours use.

It follows the PTX manual and shares nothing with the C. An unknown instruction, a register that
was never written, an address outside `memory` and a number that is not normal are all errors.
Only `mma` is not real: it is the stand-in that ext/kernels/tensor.h has for the CPU.
"""

import operator
import re
from fractions import Fraction

# The bits of the exponent and of the fraction.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
BINARY = {
    "add": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr.u": operator.rshift,
    "mul.lo": operator.mul,
}


def to_number(bits, kind):
    exponent_bits, fraction_bits = FLOATS[kind]
    exponent, fraction = divmod(bits % 2 ** (exponent_bits + fraction_bits), 2**fraction_bits)
    if exponent == fraction == 0:
        return Fraction(0)
    assert 0 < exponent < 2**exponent_bits - 1, f"{bits:#x} is not a normal {kind}"
    power = exponent - (2 ** (exponent_bits - 1) - 1) - fraction_bits
    sign = -1 if bits >> exponent_bits + fraction_bits & 1 else 1
    return sign * (2**fraction_bits + fraction) * Fraction(2) ** power


def to_bits(number, kind):
    """Rounded to the nearest, and a tie to the even."""
    exponent_bits, fraction_bits = FLOATS[kind]
    if number == 0:
        return 0
    power = abs(number.numerator).bit_length() - number.denominator.bit_length()
    significand = round(abs(number) / Fraction(2) ** (power - fraction_bits))
    exponent = power + 2 ** (exponent_bits - 1) - 1
    assert 0 < exponent < 2**exponent_bits - 2, f"{number} is not a normal {kind}"
    size = ((exponent - 1) << fraction_bits) + significand
    return (number < 0) << exponent_bits + fraction_bits | size


def multiply_add(kind, *operands):
    if kind.endswith("x2"):
        low = multiply_add(kind[:-2], *(bits & 0xFFFF for bits in operands))
        return multiply_add(kind[:-2], *(bits >> 16 for bits in operands)) << 16 | low
    x, a, b = (to_number(bits, kind) for bits in operands)
    return to_bits(x * a + b, kind)


class Kernel:
    """One entry of a module."""

    def __init__(self, module, name):
        text = re.sub(r"//.*", "", module)
        head, body = re.search(rf"\.entry {name}\((.*?)\)\s*\{{(.*?)\n\}}", text, re.S).groups()
        self.parameters = re.findall(r"\.param \.(u\d+) (\w+)", head)
        body = re.sub(
            r"\{ \.reg \.b32 tmp; mov\.b64 \{tmp, (%r\d+)\}, (%rd\d+); \}",
            r"shr.u64 \1, \2, 32;",
            body,
        )
        self.labels, self.code = {}, []
        for line in map(str.strip, body.splitlines()):
            if line.endswith(":"):
                self.labels[line[:-1]] = len(self.code)
            elif line and not line.startswith((".reg", ".pragma")):
                guard, opcode, rest = re.fullmatch(r"(?:@(%p\d+) )?([\w.]+)\s*(.*);", line).groups()
                self.code.append((guard, opcode, re.findall(r"\{.*?\}|[^,\s]+", rest)))

    def run(self, arguments, memory, **special):
        """`memory` is a bytearray from address 0. `special` gives %tid.x as `tid`, and so on."""
        registers = dict(zip((name for _, name in self.parameters), arguments, strict=True))
        for name, value in special.items():
            registers["%smid" if name == "smid" else f"%{name}.x"] = value
        thread, position = _Thread(registers, memory), 0
        while True:
            guard, opcode, operands = self.code[position]
            position += 1
            if guard and not registers[guard]:
                continue
            if opcode == "ret":
                return thread.products
            if opcode in ("bra", "bra.uni"):
                position = self.labels[operands[0]]
            else:
                thread.execute(opcode, *operands)


class _Thread:
    def __init__(self, registers, memory):
        self.registers, self.memory = registers, memory
        self.products = []  # For each `mma`: its opcode, and the registers of A and B.

    def read(self, operand, width=64):
        if re.fullmatch(r"-?\d+", operand):
            return int(operand) % 2**width
        return self.registers[operand]

    def write(self, register, value):
        self.registers[register] = value % 2 ** (64 if register[2] == "d" else 32)

    def place(self, operand, width):
        base, _, offset = operand[1:-1].partition("+")
        start = self.read(base) + int(offset or 0)
        assert start % (width // 8) == 0
        assert start + width // 8 <= len(self.memory)
        return slice(start, start + width // 8)

    def execute(self, opcode, target, *sources):
        name, _, kind = opcode.rpartition(".")
        width = 64 if kind.endswith("64") else 32
        if name.startswith("mma."):
            self.mma(opcode, target, *sources)
        elif name == "st.global":
            value = self.read(sources[0], width)
            self.memory[self.place(target, width)] = value.to_bytes(width // 8, "little")
        elif name == "ld.param":
            self.write(target, self.registers[sources[0][1:-1]])
        elif name in ("ld.global", "atom.global.add"):
            place = self.place(sources[0], width)
            old = int.from_bytes(self.memory[place], "little")
            new = (old + sum(self.read(amount, width) for amount in sources[1:])) % 2**width
            self.memory[place] = new.to_bytes(width // 8, "little")
            self.write(target, old)
        else:
            self.write(target, _compute(name, kind, *(self.read(one, width) for one in sources)))

    def mma(self, opcode, *groups):
        results, *inputs = (group[1:-1].split(", ") for group in groups)
        a, b, c = ([self.read(register) for register in group] for group in inputs)
        self.products.append((opcode, a + b))
        for at, register in enumerate(results):
            self.write(register, c[at] * 3 + a[at % len(a)] * b[at % len(b)])


def _compute(name, kind, *values):
    if function := BINARY.get(name) or BINARY.get(f"{name}.{kind[0]}"):
        return function(*values)
    match name, kind[0], *values:
        case (("mov" | "cvta.to.global" | "cvt.u32" | "cvt.u64"), ("u" | "b"), value):
            return value
        case "mul.wide", "u", a, b:
            return a * b
        case "mad.lo", _, a, b, c:
            return a * b + c
        case "shf.l.wrap", _, low, high, by:
            return (high << 32 | low) << by % 32 >> 32
        case "selp", _, a, b, condition:
            return a if condition else b
        case (("setp.eq" | "setp.ne"), _, a, b) | (("setp.lt" | "setp.ge"), "u", a, b):
            return getattr(operator, name[-2:])(a, b)
        case "fma.rn", _, x, a, b:
            return multiply_add(kind, x, a, b)
    raise NotImplementedError(f"{name}.{kind}")
