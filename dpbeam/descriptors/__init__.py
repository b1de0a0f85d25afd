"""What a table is: its header, schema and descriptor, and how cells become codes and back."""
