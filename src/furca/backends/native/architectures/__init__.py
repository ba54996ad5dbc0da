"""One file for each architecture: what it reads of its config, and the operations it records."""
