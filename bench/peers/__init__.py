"""The alternatives. Each syncs to disk before it acknowledges, as Tidewheel does."""
