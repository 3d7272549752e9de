"""Locating, opening and parsing the source files of a build."""
