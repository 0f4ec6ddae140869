"""The torch modules: they own the parameters, check what they are given, and call the engine."""
