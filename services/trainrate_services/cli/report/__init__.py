"""The `report` command: the same findings as a table, JSON, CSV, Markdown or a page."""
