"""One table per module. To add one, write a module here with a docstring and a function `rows()`."""
