"""Conversion between text and JSON documents. It knows YAML, JSON, gzip and encodings, but no kinds."""
