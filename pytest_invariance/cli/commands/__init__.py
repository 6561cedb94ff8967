"""One module a command. Its docstring is the help, `configure(parser)` adds its arguments, and `run(args)` does it."""
