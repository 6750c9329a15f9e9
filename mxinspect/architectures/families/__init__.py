"""One module for each family of networks. Each lists its networks in `NETWORKS`."""
