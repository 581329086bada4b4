"""The daemon's own state. All SQL on it lives here, behind operations named for the domain."""
