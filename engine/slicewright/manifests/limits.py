"""The limits on input. docs/limits.md lists the same figures."""

MIB = 2**20

MAX_INPUT_BYTES = 4096 * MIB
"""The total size of all the files of one command, after decompression."""
MAX_OBJECT_BYTES = 64 * MIB
"""The size of one object's text. In a List that is laid out as kubectl prints it, each item counts alone."""
MAX_NODES = 500_000
MAX_OBJECTS = 2_000_000
MAX_WORKLOADS = 500_000
MAX_REPLICA_WORKLOADS = 20_000
"""How many workloads one Deployment or LeaderWorkerSet may stand for."""
MAX_ASSIGNED_PODS = 10_000_000
"""How many pods the topology assignments of all Kueue Workloads may hold together."""
MAX_MISSING_PODS = 10_000
"""How many missing pods a started gang keeps a place for."""
MAX_DISTINCT_PODS = 20_000
"""How many pods of one template, which do not exist yet, may each have their own constraints."""
MAX_DEPTH = 200
MAX_LIST_DEPTH = 4
MAX_ALIAS_BYTES = 16 * MIB
"""How much YAML aliases and merge keys may add to one text, beyond its own size."""
