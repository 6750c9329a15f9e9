"""The engines that run a network: each maps named input arrays to named output arrays."""
