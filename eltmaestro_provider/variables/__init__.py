"""Resolving `$NAME` in SQL, shell commands and plain text. Pure: no clock, no I/O."""
