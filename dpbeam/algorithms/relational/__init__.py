"""Ties table models into a tree, such as people and their rows."""
