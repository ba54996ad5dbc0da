"""Puts the server and a job's items on Ray. Only `actors`, `ingress` and `serving` import it."""
