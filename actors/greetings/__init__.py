"""Mail to each recipient at their own local time."""
