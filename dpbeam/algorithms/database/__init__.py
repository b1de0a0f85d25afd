"""Synthesis of related tables: each is modelled beside its context, and drawn after it."""
