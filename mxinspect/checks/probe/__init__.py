"""`probe`: what each layer does on the user's own data."""
