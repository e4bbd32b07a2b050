"""Compiles DRA devices to counted resources, so that the engine needs to know nothing of them.

- `selectors` evaluates CEL, with the functions of `cel_library`.
- `inventory` knows which devices each claim could take.
- `resources` chooses the sets of devices that are counted.
- `shares` counts what a claim asks beyond the same whole devices on every node.
- `index` follows the objects, and gives each node its resources.
- `demand` says what one claim that is not yet allocated asks of a node.

`catalog/device_claims.py` applies these to a gang.
"""
