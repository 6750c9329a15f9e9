"""What a model implies but does not state: inputs, family and embedding layer."""
