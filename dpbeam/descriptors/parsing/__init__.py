"""Reads one cell at a time. Every sensitivity rests on that, so this is trusted."""
