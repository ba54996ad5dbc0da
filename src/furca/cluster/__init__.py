"""Puts the server and a job's items on Ray. Routing and resuming know only of links, never of Ray."""
