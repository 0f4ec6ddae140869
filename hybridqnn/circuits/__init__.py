"""What to run: Pauli algebra, symbols, gates, channels, measurements and templates."""
