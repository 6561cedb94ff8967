"""Reading a contract's data. Every named `DataFormat` in this package is registered."""
