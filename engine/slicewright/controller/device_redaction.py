"""What is kept of DRA objects. A driver's opaque parameters, and the status that it writes, can be secret."""

from typing import Any

_SELECTORS = {"cel": {"expression": None}}
_EXACT = {"selectors": _SELECTORS} | dict.fromkeys(
    ("name", "deviceClassName", "allocationMode", "count", "adminAccess", "tolerations", "capacity")
)
_CLAIM_SPEC = {
    "devices": {"requests": _EXACT | {"exactly": _EXACT, "firstAvailable": _EXACT}, "constraints": None}
}
_RESULT = dict.fromkeys(("request", "driver", "pool", "device", "adminAccess"))
_SLICE_SPEC = ("driver", "pool", "nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection", "devices")

DEVICE_FIELDS: dict[str, dict[str, Any]] = {
    "DeviceClass": {"spec": {"selectors": _SELECTORS, "extendedResourceName": None}},
    "ResourceSlice": {"spec": dict.fromkeys(_SLICE_SPEC)},
    "DeviceTaintRule": {"spec": {"deviceSelector": None, "taint": None}},
    "ResourceClaim": {
        "spec": _CLAIM_SPEC,
        "status": {
            "allocation": {"devices": {"results": _RESULT}, "nodeSelector": None},
            "reservedFor": None,
        },
    },
    "ResourceClaimTemplate": {"spec": {"spec": _CLAIM_SPEC}},
    "ComputeDomain": {"spec": {"channel": {"resourceClaimTemplate": {"name": None}}}},
}
"""What is kept of each kind besides its metadata, in the form that `pruned` takes."""
