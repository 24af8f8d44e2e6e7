"""The peers: how each is run, and the record of its results."""
