"""The `eltmaestro` command."""
