"""Files and archives as byte streams, decoded lines, and the validation of rows that every reader shares."""
