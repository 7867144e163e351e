"""Rowcall against other ways of fetching embeddings over a network. See ../run.py."""
