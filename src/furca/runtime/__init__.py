"""Models, generations and snapshots: the engine and the text layer, joined."""
