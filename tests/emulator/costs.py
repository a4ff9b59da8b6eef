"""Estimates how many machine instructions ``ptxas`` makes of a PTX instruction.

The GPU has 32-bit integer registers and no integer division. The estimate ignores the optimisations
of ``ptxas``, and that some instructions take longer than others.
"""

_ONE_INSTRUCTION = {"ld", "st", "ldmatrix", "stmatrix", "shfl", "redux", "mma", "bar"}
_DIVISION = {False: 19, True: 62}  # of 32-bit and 64-bit integers


def cost(mnemonic):
    name, *modifiers = mnemonic.removesuffix(".pack").removesuffix(".unpack").split(".")
    source_type = modifiers[-1] if modifiers else ""
    if "param" in modifiers:  # parameters are operands in machine code
        return 0
    if name in _ONE_INSTRUCTION or source_type.startswith("f"):
        return 1
    if name in ("mov", "cvt"):  # most of these only rename a register
        return 0
    is_64_bit = source_type.endswith("64")
    if name in ("div", "rem"):
        return _DIVISION[is_64_bit]
    if is_64_bit:
        return 3 if name in ("min", "max", "mul", "mad") else 2
    return 1
