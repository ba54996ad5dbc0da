"""Embedding models: BERT, with the modules that sentence-transformers puts around it."""
