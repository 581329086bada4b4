"""The kinds of target, and the runners that call them."""
