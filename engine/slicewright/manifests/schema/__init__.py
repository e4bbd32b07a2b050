"""Schemas and readers for nodes, pods and the other basic kinds. The owners of pods are in `kinds`."""
