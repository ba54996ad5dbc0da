"""Furca: a local LLM runtime in which a generation is a value."""
