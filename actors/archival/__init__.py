"""Archival in checked waves, and its use on the tables of a live database."""
