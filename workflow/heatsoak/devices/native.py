"""A call of a C function, made ready beforehand so that compiled code can repeat it."""

import ctypes
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from heatsoak.errors import DeviceError, HeatsoakError

MOST_ARGUMENTS = 11
Words = ctypes.Array[ctypes.c_uint64]
Argument = int | ctypes.Array[Any]


def words(*values: int) -> Words:
    """A C array. It serves for any struct of pointers, sizes and enums, and for any output."""
    return (ctypes.c_uint64 * len(values))(*values)


def address(argument: Argument) -> int:
    return argument if isinstance(argument, int) else ctypes.addressof(argument)


@dataclass(frozen=True)
class Call:
    """Every argument is an integer or a pointer, so each travels as one 64-bit word."""

    name: str
    function: int
    arguments: tuple[Argument, ...]
    explain: Callable[[int], str] | None = None
    """Words for a result other than 0. None if the result is no status."""
    context: "Call | None" = None
    """The call that makes its GPU current."""
    indirect: bool = False
    """Whether the first argument is where an earlier call leaves the one to pass."""

    @cached_property
    def row(self) -> list[int]:
        """As a script's table holds it."""
        padding = [0] * (MOST_ARGUMENTS - len(self.arguments))
        flags = [self.explain is not None, self.indirect]
        return [self.function, *flags, *map(address, self.arguments), *padding]

    def __call__(self, *harmless: int) -> int:
        """Make it from Python. Returns its status if that is 0 or `harmless`, or else raises."""
        if self.context:
            self.context()
        values = self.row[3:][: len(self.arguments)]
        if self.indirect:
            values[0] = ctypes.c_uint64.from_address(values[0]).value
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * len(values))
        status: int = signature(self.function)(*values)
        if status not in harmless:
            self.check(status)
        return status

    def check(self, status: int) -> None:
        if status and self.explain:
            kind = DeviceError if self.context else HeatsoakError
            raise kind(f"{self.name} failed: {self.explain(status)}")


def make(calls: Iterable[Call]) -> None:
    for call in calls:
        call()


def get(prepare: Callable[..., Call], name: str, *arguments: Argument) -> int:
    """The number that a function leaves where its first argument points."""
    prepare(name, found := words(0), *arguments)()
    return int(found[0])


def get_text(prepare: Callable[..., Call], name: str, *arguments: Argument) -> str:
    """The text that a function leaves in the buffer that its first two arguments describe."""
    text = ctypes.create_string_buffer(256)
    prepare(name, text, len(text), *arguments)()
    return text.value.decode()


def symbol(library: Any, name: str) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def libc(name: str, *arguments: Argument, status: bool = False, indirect: bool = False) -> Call:
    explain = os.strerror if status else None
    return Call(name, symbol(_libc(), name), arguments, explain, indirect=indirect)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
