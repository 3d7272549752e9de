"""Export of the tables to formats that other tools read."""
