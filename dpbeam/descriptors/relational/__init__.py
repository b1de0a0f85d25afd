"""What a database is: its tables, their keys, and what hangs from the unit."""
