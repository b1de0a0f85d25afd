"""Exact, mergeable counts that know their own sensitivity."""
