"""The command line: commands and the progress display."""
