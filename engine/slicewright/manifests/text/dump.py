"""Writes plain values as YAML or JSON text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import yaml

from slicewright.manifests.text.yaml_values import KEYWORDS

# Text that starts like a number is quoted, as some YAML parsers read it as a number, a date or a time.
_SAFE_UNQUOTED = re.compile(r"[A-Za-z][-A-Za-z0-9_./ ]*(?<! )")
_NO_FOLDING = 2**30


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, _: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_safe = text not in KEYWORDS and _SAFE_UNQUOTED.fullmatch(text)
        return yaml.ScalarNode("tag:yaml.org,2002:str", text, style=None if is_safe else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def dump_yaml(documents: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    for index, document in enumerate(documents):
        text: str = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=_NO_FOLDING)
        yield (b"---\n" if index else b"") + text.encode()


def dump_json(objects: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    """Yield the text of one JSON List, with one object on each line."""
    yield b'{"apiVersion":"v1","kind":"List","items":['
    for index, each in enumerate(objects):
        yield (b",\n" if index else b"\n") + msgspec.json.encode(each)
    yield b"\n]}\n"
