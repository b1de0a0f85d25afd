"""Anonymising a stream: classic mode, which is CASTLEGUARD, and safe mode, which is private."""
