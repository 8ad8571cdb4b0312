"""One module for each table of the performance page: how it is measured, and how it is shown."""
