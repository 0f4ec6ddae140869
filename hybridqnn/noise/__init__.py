"""The rules that place channels in a circuit."""
