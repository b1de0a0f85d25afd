"""The other tools. Each `run_*.py` is a script for that tool's own environment."""
