"""The code that carries out decisions: it forms Slices and binds pods, or in shadow mode only reports."""
