"""Images for the native backend: SmolVLM, which transformers calls Idefics3."""
