"""Text only: templates, tokenizing, stop strings, dialects and grammars."""
