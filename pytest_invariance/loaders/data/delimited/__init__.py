"""CSV and TSV files: `layout` finds the table, `splitting` parts its fields, and `cells` gives them types."""
