"""The model of one table: its compressed domain, its fit, and its rules."""
