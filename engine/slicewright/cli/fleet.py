"""The `slicewright fleet` command, which writes a synthetic cluster."""

import sys
from enum import StrEnum
from itertools import chain
from typing import Annotated, Any

import typer

from slicewright import manifests, synthetic
from slicewright.model import InputError


class ObjectFormat(StrEnum):
    """The formats in which Kubernetes objects can be written."""

    JSON = "json"
    YAML = "yaml"


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


def fleet(
    blocks: Annotated[int | None, _option("--blocks", "N", "TPU7x blocks. Default: 2.")] = None,
    cubes: Annotated[int | None, _option("--cubes", "N", "Cubes in a block, up to 144. Default: 48.")] = None,
    gpu_nodes: Annotated[
        int | None, _option("--gpu-nodes", "N", "Write this many nodes of 8 GPUs instead of TPUs.")
    ] = None,
    faults: Annotated[
        float, _option("--faults", "SHARE", "Cubes that are not HEALTHY, or GPU nodes that are not Ready.")
    ] = 0.05,
    fill: Annotated[float, _option("--fill", "SHARE", "Accelerators in use, from 0 to 1.")] = 0.5,
    queues: Annotated[int, _option("--queues", "N", "Teams, each with a Kueue queue in one cohort.")] = 0,
    pending: Annotated[int, _option("--pending", "N", "Workloads that wait for a decision.")] = 0,
    slices: Annotated[bool, typer.Option("--slices", help="Give each running workload its Slice.")] = False,
    seed: Annotated[int, _option("--seed", "N", "The same seed and options give the same bytes.")] = 0,
    now: Annotated[
        str, _option("--now", "TIME", "The cluster's present, in RFC 3339. The output records it.")
    ] = manifests.format_time(synthetic.NOW),
    output: Annotated[
        ObjectFormat, typer.Option("--output", "-o", help="One JSON List, or a stream of YAML documents.")
    ] = ObjectFormat.JSON,
) -> None:
    """Write a synthetic, seeded cluster to standard output, as Kubernetes objects for plan and serve."""
    shared: dict[str, Any] = {
        "faults": faults,
        "fill": fill,
        "queues": queues,
        "pending": pending,
        "seed": seed,
        "now": manifests.parse_time(now, "--now"),
    }
    size = {name: value for name, value in (("blocks", blocks), ("cubes", cubes)) if value is not None}
    if gpu_nodes is None:
        entities = synthetic.tpu_fleet(slices=slices, **size, **shared)
    elif size or slices:
        raise InputError(
            "--blocks, --cubes and --slices describe a TPU fleet; leave them out with --gpu-nodes"
        )
    else:
        entities = synthetic.gpu_cluster(nodes=gpu_nodes, **shared)
    dump = manifests.dump_json if output is ObjectFormat.JSON else manifests.dump_yaml
    objects = chain(manifests.write_objects(entities), [manifests.snapshot_time_object(shared["now"])])
    sys.stdout.buffer.writelines(dump(objects))
