"""Numbers about a layer or a state."""
