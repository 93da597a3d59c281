"""Mend what producers are known to write in place of sound JSON."""

import re
from collections.abc import Callable

import msgspec


def _escaped(name: re.Match[bytes]) -> bytes:
    return name[1] + msgspec.json.encode(name[2].decode(errors="replace"))


# Kineto's faults. Each starts with a literal, which `re` finds quickly.
_MENDS: dict[bytes, bytes | Callable[[re.Match[bytes]], bytes]] = {
    # Values that are left out, and a bare N/A,
    rb'("(?:Process Group (?:Description|Name)|pg_desc|pg_name)": *)(?=[,}])': rb'\1""',
    rb'": N/A(?=\s*[,}])': rb'": ""',
    # names with quotes, control characters or stray bytes, which only its own layout delimits,
    rb'(\{\n +"ph": "X",\s+"cat": "\w+",\s+"name": )"([^\n\\]*)"(?=,\s+"pid": )': _escaped,
    # and its log, whose lines may have quotes too.
    rb'(\n +"(?:INFO|WARNING|ERROR)": )\["[^\n]*"\](?=,)': rb"\1[]",
}
# Outside texts: Python's json writes some words as numbers, and Perfetto allows a last comma.
_UP_TO_A_LIBERTY = re.compile(
    rb'((?:[^"NI}-]++|"(?:[^"\\]++|\\.)*+"?|-(?!Inf)|\}(?!\s*,\s*\]))*+)'
    rb"(?:(NaN|-?Infinity)|(\})\s*,|\Z|(.))",
    re.DOTALL,
)


def _strict(found: re.Match[bytes]) -> bytes:
    before, word, brace, other = found.groups(b"")
    return before + (b'"%b"' % word if word else brace + other)


def mended(content: bytes, is_array: bool) -> bytes:
    """Return JSON that failed to decode, without the known faults. A bare array is closed."""
    if is_array and (body := content.rstrip()).endswith((b"}", b",", b"[")):
        content = body + b"]"
    for pattern, replacement in _MENDS.items():
        content = re.sub(pattern, replacement, content)
    return _UP_TO_A_LIBERTY.sub(_strict, content)
