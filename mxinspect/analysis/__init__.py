"""Questions about a model or its results: summaries, comparisons and pictures."""
