"""Learns what a schema does not declare: types, values, bins, and who has how many rows."""
