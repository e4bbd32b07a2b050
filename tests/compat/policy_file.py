"""What policy files rely on: each key, its default and its choices."""

from collections.abc import Iterator
from typing import get_args

import yaml
from msgspec.structs import fields

from slicewright import manifests
from slicewright.controller.policy import LivePolicy
from slicewright.model import Policy
from slicewright.model.policy import TOPOLOGY_PRESETS


def facts() -> Iterator[str]:
    defaults = yaml.safe_load(manifests.write_policy(Policy(), cluster=LivePolicy()))
    del defaults["version"]  # It may rise. The samples show that earlier versions still open.
    yield from (f"cluster.{key}: defaults to {value!r}" for key, value in defaults.pop("cluster").items())
    yield from (f"{key}: defaults to {value!r}" for key, value in defaults.items())
    for field in (*fields(Policy), *fields(LivePolicy)):
        yield from (f"{field.name}: may be {choice}" for choice in _choices(field.type))
    yield from (f"topologyPreset: {name} is {', '.join(levels)}" for name, levels in TOPOLOGY_PRESETS.items())


def _choices(hint: object) -> list[str]:
    return [hint] if isinstance(hint, str) else [each for part in get_args(hint) for each in _choices(part)]
