"""Graphical models, and their estimation from noisy marginals."""
