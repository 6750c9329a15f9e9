"""What a checkpoint holds: its layers, its weights, and how it differs from another."""
