"""CSV, TSV and workbooks. pandas parses them; this finds the table, guards against lost rows, and reads cells."""
