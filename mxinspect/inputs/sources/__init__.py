"""One `Source` class for each way in which inputs are stored."""
