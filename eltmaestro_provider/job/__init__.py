"""From XML to a checked Job and its plan. Nothing here opens a connection."""
