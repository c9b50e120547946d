"""The command line: help, console output, signals and exit statuses. Only the entry points import it."""
