"""Table archival within a PostgreSQL database, into range-partitioned tables."""
