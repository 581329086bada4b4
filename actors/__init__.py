"""The actors, and the state that they own."""
