"""Jobs: their definitions, and the scheduler that fires them."""
