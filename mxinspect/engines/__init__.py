"""Three engines behind one contract: named arrays in, named arrays out."""
