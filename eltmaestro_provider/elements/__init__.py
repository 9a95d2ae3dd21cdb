"""XML elements as dataclasses. One declaration gives the parser, its messages and the schema."""
