"""The client's side of each protocol: a request as a body, and a stream's events as deltas."""
