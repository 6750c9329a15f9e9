"""Files of arrays as MXNet saves them, which may hold weights, inputs or a mean image."""
