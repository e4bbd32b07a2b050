"""Rendering of fleets, decisions and simulations, for the terminal and as self-contained HTML."""
