"""The commands. Each calls the library and prints; heavy imports stay inside the functions."""
