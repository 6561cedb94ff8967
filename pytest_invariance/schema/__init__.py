"""YAML with line numbers, and the types that a contract's values are parsed into."""
