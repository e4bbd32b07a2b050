"""Finds the fields, kinds, labels and annotations that are almost one that we read, and so do nothing."""
