"""Compiled scanning of the text formats.

The text ends in a newline and a NUL, where every scan stops, so no scan checks bounds. A scan
returns the position after what it read, or -1 if that was not there.
"""

import codecs

import numpy as np
from numba import int64, njit, uint64

from pointda10.data.meshes.mesh import invalid
from pointda10.errors import PointDAError

_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(309)])
_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\t\n\r #+-.0e"
inlined = njit(_nrt=False, forceinline=True)  # without reference counting, which would dominate


def terminated(name: str, content: bytes) -> bytes:
    if b"\0" in content:
        raise invalid(name, "it is binary, UTF-16 or damaged, and must be plain text")
    return content.removeprefix(codecs.BOM_UTF8) + b"\n\0"


def bad_line(name: str, text: bytes, position: int, expected: str) -> PointDAError:
    """The error for the line that starts at `position`."""
    number = len((text[:position] + b".").splitlines())
    line = text[position : position + 60].splitlines()[0].decode("ascii", "replace")
    return invalid(name, f"line {number} should be {expected}, but reads {line!r}")


@inlined
def byte(text: np.ndarray, at: int) -> int:
    return int64(text[uint64(at)])  # an unsigned index spares the test for a negative one


@inlined
def _is_digit(character: int) -> bool:
    return uint64(character - _ZERO) < uint64(10)


@inlined
def ends_word(character: int) -> bool:
    return character <= _SPACE or character == _HASH


@inlined
def ends_line(character: int) -> bool:
    return (character == _LF) | (character == _CR) | (character == _HASH)


@inlined
def skip_blanks(text: np.ndarray, at: int) -> int:
    while (byte(text, at) == _SPACE) | (byte(text, at) == _TAB):
        at += 1
    return at


@inlined
def skip_line(text: np.ndarray, at: int) -> int:
    """To the first word of a later line, or to the final NUL."""
    while byte(text, at) > _CR or (byte(text, at) != _LF and byte(text, at) != _CR):
        at += 1
    while 0 < byte(text, at) <= _SPACE:
        at += 1
    return at


@inlined
def read_integer(text: np.ndarray, at: int) -> tuple[int, int]:
    """A signed integer of up to nine digits, which fits in 32 bits."""
    negative = byte(text, at) == _MINUS
    at += negative | (byte(text, at) == _PLUS)
    start, value = at, 0
    while _is_digit(byte(text, at)):
        value = value * 10 + byte(text, at) - _ZERO
        at += 1
    return (-value if negative else value), (at if 0 < at - start <= 9 else -1)


@inlined
def read_vertex(text: np.ndarray, at: int, vertices: np.ndarray, row: int) -> int:
    for axis in range(3):
        value, at = _read_real(text, skip_blanks(text, at))
        if at < 0 or not ends_word(byte(text, at)):
            return -1
        vertices[row, axis] = value
    return at


@inlined
def _read_real(text: np.ndarray, at: int) -> tuple[float, int]:
    """Correctly rounded up to 15 digits and 22 decimals, and within a few last bits beyond."""
    negative = byte(text, at) == _MINUS
    at += negative | (byte(text, at) == _PLUS)
    start, mantissa, power = at, 0, 0
    while _is_digit(byte(text, at)):
        if mantissa < 10**17:
            mantissa = mantissa * 10 + byte(text, at) - _ZERO
        else:
            power += 1
        at += 1
    if byte(text, at) == _POINT:
        at += 1
        start += 1
        if byte(text, at) == _HASH:  # Windows prints a NaN as 1.#QNAN
            return 0.0, -1
        while _is_digit(byte(text, at)):
            if mantissa < 10**17:
                mantissa = mantissa * 10 + byte(text, at) - _ZERO
                power -= 1
            at += 1
    if at == start:
        return 0.0, -1
    if byte(text, at) | 32 == _E:
        exponent, at = read_integer(text, at + 1)
        power += exponent
    value = float(mantissa)
    if power < -308:
        value, power = value / 1e308, power + 308
    if power < 0:
        value = value / _POWERS_OF_TEN[-power] if power >= -308 else 0.0
    elif mantissa:
        value = value * _POWERS_OF_TEN[power] if power <= 308 else np.inf
    return (-value if negative else value), at
