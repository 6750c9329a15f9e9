"""Decoding images and video, and preparing their pixels for a network."""
