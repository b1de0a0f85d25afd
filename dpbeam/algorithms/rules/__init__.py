"""Finds a table's rules, checks them, and lets them shape its model."""
