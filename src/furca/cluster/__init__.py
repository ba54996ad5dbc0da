"""The server and the items of jobs, on Ray. Routing and resuming know only links, never Ray."""
