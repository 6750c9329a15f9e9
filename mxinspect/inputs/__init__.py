"""The inputs of a run: finding them, listing them and noticing when they change."""
