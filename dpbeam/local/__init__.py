"""Each method on a table in memory, without Beam."""
