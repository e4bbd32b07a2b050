"""Runs the engine against a Kubernetes API server."""

from slicewright.controller.actuators.any_node import AnyNode
from slicewright.controller.controller import Controller
from slicewright.controller.policy import LivePolicy
from slicewright.controller.snapshot import take_snapshot

__all__ = ["AnyNode", "Controller", "LivePolicy", "take_snapshot"]
