"""OpenAI: Chat Completions, Completions and Responses."""
