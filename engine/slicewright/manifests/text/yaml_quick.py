"""A fast path through rapidyaml for the plain YAML that programs write. It is many times quicker."""

import re

import msgspec

from slicewright.manifests.limits import MAX_DEPTH

_BLOCK_START = re.compile(rb"(---\r?\n)? *(- )?[a-zA-Z]+:\s")
# rapidyaml expands no alias, checks little, and types scalars in its own way. These are left to libyaml:
_TYPED = (
    rb"(?:[yYnN]|[yY]es|YES|[nN]o|NO|[oO]n|ON|[oO]ff|OFF|True|TRUE|False|FALSE|Null|NULL|nan|inf|infinity|~"
    rb"|0[xX][0-9a-fA-F_]++|0[oObB][0-9_]++|0[0-9_]++|[0-9][0-9_]*[_.eE][-+0-9_eE]*+|[0-9]{19,}+|[-+.][-+.0-9][\w.+-]*+"
    rb"|[-+.0-9]++_[\w.+-]*+|[|>][-+]?[0-9][-+]?) *+[\r\n#]"
)
_UNUSUAL_VALUE = re.compile(rb"[:-] ++(?:[-&*!?%%@`~+.,<}\]]|\{[^}]|\[[^]]|%b)" % _TYPED)
_UNUSUAL_LINE = re.compile(rb"\n(?: {%d}|\.\.\.| *+(?:[&*!?%%<{\[:]|%b))" % (MAX_DEPTH // 2, _TYPED))
_UNUSUAL_SPACE = (b"\t", *(each.encode() for each in "\x85\u2028\u2029\ufeff"))
_RAW_DECODER = msgspec.json.Decoder(msgspec.Raw)


def quick_json(text: bytes) -> bytes | None:
    """Convert one block mapping or sequence to JSON. Return None if rapidyaml might misread the text."""
    if (
        not _BLOCK_START.match(text)
        or not text.endswith(b"\n")
        or any(each in text for each in _UNUSUAL_SPACE)
        or text.count(b"\r") != text.count(b"\r\n")
        or text.count(b"\nkind:") + text.startswith(b"kind:") > 1
        or _UNUSUAL_VALUE.search(text)
        or _UNUSUAL_LINE.search(text)
    ):
        return None
    import ryml

    try:
        tree = ryml.parse_in_arena(text.removeprefix(b"---"))
        # `emit_json` would leak its result.
        json = bytes(ryml.emit_json_in_place(tree, bytearray(ryml.compute_json_length(tree))))
        _RAW_DECODER.decode(json)
    except Exception:  # rapidyaml's errors carry no text, so libyaml is left to report the problem.
        return None
    # rapidyaml respells `inf` and `nan`, even as keys.
    return None if b'.inf"' in json or b'.nan"' in json else json
