"""Functions that transform source files into tables, and the versioned storage of those tables."""
