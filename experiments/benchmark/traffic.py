"""Counts the kernels of a program that XLA has compiled for a GPU, and the bytes that they move.

A kernel is taken to read each of its inputs once, and to write each output once. Of an array that
it only picks rows from, or only writes rows into, just those rows count.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(,.*|$)", re.MULTILINE)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_NO_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier")
_PICKS = ("gather", "dynamic-slice", "slice")
_UPDATE_OPERAND = {"dynamic-update-slice": 1, "scatter": 2}


class Kernel(NamedTuple):
    name: str
    """The library's routine, or XLA's name for the kernel."""
    moved: int
    """Bytes read and written by one launch."""
    launches: int


class _Instruction(NamedTuple):
    name: str
    size: int
    operation: str
    operands: list[str]
    attributes: str

    def attribute(self, pattern: str) -> str | None:
        return found[1] if (found := re.search(pattern, self.attributes)) else None


type _Computation = dict[str, _Instruction]


def count_kernels(text: str) -> list[Kernel]:
    """`text` is from `Compiled.as_text`.

    A loop counts as often as it runs, or once if only the data decide that. Of a conditional's
    branches, the one that moves most counts.
    """
    found = _COMPUTATION.findall(text)
    computations = {name: _parse(body) for _, name, body in found}
    (entry,) = (name for is_entry, name, _ in found if is_entry)
    return list(_kernels(computations, entry, 1))


def bytes_moved(kernels: list[Kernel]) -> int:
    return sum(kernel.moved * kernel.launches for kernel in kernels)


def _parse(body: str) -> _Computation:
    return {
        name: _Instruction(name, _size(shape), operation, re.findall(r"%([^\s,)]+)", inputs), rest)
        for name, shape, operation, inputs, rest in _INSTRUCTION.findall(body)
    }


def _size(shape: str) -> int:
    return sum(
        int(bits or 8) * math.prod(map(int, re.findall(r"\d+", sides))) // 8
        for bits, sides in _ARRAY.findall(shape)
    )


def _kernels(computations: dict[str, _Computation], name: str, launches: int) -> Iterator[Kernel]:
    computation = computations[name]
    for step in computation.values():
        called = [x for x in re.findall(r"%([\w.-]+)", step.attributes) if x in computations]
        if step.operation in ("while", "call"):
            trips = int(step.attribute(r'"known_trip_count":\{"n":"(\d+)"') or 1)
            for inner in called:
                yield from _kernels(computations, inner, launches * trips)
        elif step.operation == "conditional":
            branches = [list(_kernels(computations, branch, launches)) for branch in called]
            yield from max(branches, key=bytes_moved)
        elif step.operation in ("fusion", "fusion-start"):
            yield Kernel(step.name, _fused_bytes(computations[called[0]]), launches)
        elif step.operation not in _NO_KERNEL and not step.operation.endswith("-done"):
            read = sum(computation[operand].size for operand in set(step.operands))
            target = step.attribute(r'custom_call_target="([^"]+)"')
            yield Kernel(target or step.name, read + step.size, launches)


def _fused_bytes(fusion: _Computation) -> int:
    *_, root = fusion.values()
    inputs = [step for step in fusion.values() if step.operation == "parameter"]
    read = sum(min(step.size, _bytes_read(fusion, step)) for step in inputs)
    return read + _bytes_written(fusion, root)


def _bytes_read(fusion: _Computation, array: _Instruction) -> int:
    def read_by(user: _Instruction) -> int:
        if user.operation == "bitcast":
            return _bytes_read(fusion, user)
        if user.operands[0] == array.name and user.operation in _PICKS:
            return user.size
        if user.operands[0] == array.name and user.operation in _UPDATE_OPERAND:
            return 0
        return array.size

    users = [step for step in fusion.values() if array.name in step.operands]
    return sum(map(read_by, users)) if users else array.size


def _bytes_written(fusion: _Computation, result: _Instruction) -> int:
    if result.operation in ("tuple", "bitcast"):
        return sum(_bytes_written(fusion, fusion[operand]) for operand in result.operands)
    if result.operation in _UPDATE_OPERAND:
        return fusion[result.operands[_UPDATE_OPERAND[result.operation]]].size
    return result.size
