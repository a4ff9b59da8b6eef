"""Parses the PTX of one kernel.

Every operand becomes the number of a register. Literals, labels and kernel parameters get registers
too, which are filled before the kernel starts, so the interpreter knows one kind of operand only.
"""

import re
from typing import NamedTuple

# The interpreter fills these first registers itself, in this order. The parameters follow them.
SPECIAL_REGISTERS = (
    *("%tid.x", "%laneid"),
    *("%ctaid.x", "%ctaid.y", "%ctaid.z"),
    *("%nctaid.x", "%nctaid.y", "%nctaid.z"),
)
# As in "@!%p1 ld.global.v2.b32 {%r1, %r2}, [%rd1 + 8]".
_INSTRUCTION = re.compile(r"(?:@(!?)(\S+)\s+)?(\S+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\[[^\]]*\]|[^\s,{}]+")
_CACHE_HINT = re.compile(r"::cta|\.L1::\w+|\.(nc|ca|cg|cs|wb|wt)\b")


class EmulatorError(Exception):
    """A kernel has a fault, or uses something that the emulator does not know."""


class Instruction(NamedTuple):
    text: str
    mnemonic: str
    guard: int  # the register that says which threads run the instruction, or -1 for all
    negated: bool  # whether they run it where the guard is false
    operands: list[int]


class Kernel:
    def __init__(self, ptx):
        source = re.sub(r"//.*|^\s*\.loc\s.*", "", ptx, flags=re.MULTILINE)
        header, _, body = source[source.index(".entry") :].partition("{")
        body = re.split(r"\.file|\.section", body)[0]  # debugging information follows the code

        self.parameters = re.findall(r"\w+_param_\d+", header)
        self.registers = {name: i for i, name in enumerate([*SPECIAL_REGISTERS, *self.parameters])}
        self.constants = {}  # the value of each register that stands for a literal or a label
        self._labels = {}
        self._declared = {"_"}  # which discards a result
        statements = list(self._statements(body))
        self.instructions = [self._parse(text) for text in statements]

    def _statements(self, body):
        """Yields the instructions, and notes the labels and declarations between them."""
        count = 0
        for statement in re.split(r";|(?<=:)\s", body):
            text = statement.lstrip("{} \t\n").rstrip()
            if text.endswith(":"):
                self._labels[text[:-1]] = count
            elif text.startswith(".reg"):  # ".reg .b32 %r<81>" or ".reg .b32 low, high"
                self._declared.update(re.findall(r"[\s,]([%\w]+)", text))
            elif text and not text.startswith("."):
                count += 1
                yield text

    def _parse(self, text):
        negated, guard, mnemonic, rest = _INSTRUCTION.fullmatch(text).groups()
        mnemonic = _CACHE_HINT.sub("", mnemonic)
        if mnemonic.startswith("mov") and "{" in rest:
            mnemonic += ".unpack" if rest.startswith("{") else ".pack"
        names = []
        for operand in _OPERAND.findall(rest):
            if operand.startswith("["):  # an address becomes a base and an offset
                base, _, offset = operand[1:-1].partition("+")
                names += [base.strip(), offset.strip() or "0"]
            else:
                names.append(operand)
        try:
            operands = [self._register(name) for name in names]
            guard = self._register(guard) if guard else -1
        except ValueError:
            raise EmulatorError(f"unknown operand in '{text}'") from None
        return Instruction(" ".join(text.split()), mnemonic, guard, bool(negated), operands)

    def _register(self, name):
        if name not in self.registers:
            number = self.registers[name] = len(self.registers)
            if not {name, name.rstrip("0123456789")} & self._declared:
                self.constants[number] = self._value(name) % 2**64
        return self.registers[name]

    def _value(self, name):
        if name in self._labels:
            return self._labels[name]
        if name == "global_smem":  # where shared memory starts
            return 0
        if name.startswith(("0f", "0d")):  # the bits of a float or a double
            return int(name[2:], 16)
        return int(name.removesuffix("U"), 0)
