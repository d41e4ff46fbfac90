"""Wavefront OBJ: the `v` and `f` statements of every group and material, as one mesh."""

import re

import numpy as np
from numba import njit

from pointda10.data.meshes import text as scan
from pointda10.data.meshes.mesh import Mesh

_V, _F, _SLASH = b"vf/"
_CONTINUED = re.compile(rb"(?mi)^[ \t]*[vf][ \t](?:[^\\\r\n#]*+\\\r?\n)++")


def read_obj(name: str, content: bytes) -> Mesh:
    text = scan.terminated(name, content)
    if b"\\" in text:  # only in these statements: a comment may end in a Windows path
        text = _CONTINUED.sub(lambda line: re.sub(rb"[\\\r\n]", b" ", line[0]), text)
    # Room for the most that this much text can hold. Pages that stay untouched cost nothing.
    vertices = np.empty((len(text) // 8 + 1, 3))
    corners, sizes = np.empty(len(text) // 2, np.int32), np.empty(len(text) // 2, np.int32)
    at, vertex_count, corner_count, face_count = _parse(
        np.frombuffer(text, np.uint8), vertices, corners, sizes
    )
    if text[at]:
        expected = "three coordinates" if text[at] | 32 == _V else "vertex numbers from 1"
        raise scan.bad_line(name, text, at, expected)
    return Mesh.from_polygons(
        name, vertices[:vertex_count], corners[:corner_count], sizes[:face_count]
    )


@njit(cache=True, _nrt=False)
def _parse(
    text: np.ndarray, vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray
) -> tuple[int, int, int, int]:
    """Fill the arrays. Returns the start of the first line not read, and the three counts."""
    vertex_count = corner_count = face_count = 0
    line = scan.skip_blanks(text, 0)
    while scan.byte(text, line):
        at = line
        keyword = scan.byte(text, at) | 32 if scan.ends_word(scan.byte(text, at + 1)) else 0
        if keyword == _V:
            at = scan.read_vertex(text, at + 1, vertices, vertex_count)
            vertex_count += 1
        elif keyword == _F:
            first = corner_count
            at = scan.skip_blanks(text, at + 1)
            while not scan.ends_line(scan.byte(text, at)):
                number, at = scan.read_integer(text, at)
                if at < 0 or number == 0:
                    return line, 0, 0, 0
                if scan.byte(text, at) == _SLASH:  # texture and normal numbers
                    while not scan.ends_word(scan.byte(text, at)):
                        at += 1
                elif not scan.ends_word(scan.byte(text, at)):
                    return line, 0, 0, 0
                corners[corner_count] = number - 1 if number > 0 else vertex_count + number
                corner_count += 1
                at = scan.skip_blanks(text, at)
            sizes[face_count] = corner_count - first
            face_count += 1
        if at < 0:
            break
        line = scan.skip_line(text, at)
    return line, vertex_count, corner_count, face_count
