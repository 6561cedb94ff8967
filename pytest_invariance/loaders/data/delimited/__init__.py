"""CSV and TSV files: `layout` finds the table, `format` splits it, `cells` gives its columns their types."""
