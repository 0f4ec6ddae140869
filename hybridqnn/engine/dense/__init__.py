"""The torch back end: a program as a few dense matrices, for any device and any order of derivative."""
