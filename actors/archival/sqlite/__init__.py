"""Table archival from a SQLite database into one file a period."""
