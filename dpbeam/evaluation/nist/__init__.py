"""The scores of sprints 2 and 3 of NIST's Differential Privacy Temporal Map Challenge."""
