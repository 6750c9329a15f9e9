"""The output file: its layout, and filling it so that no finished row is ever lost."""
