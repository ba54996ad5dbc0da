"""Files and the machine: model lookup, atomic writes, checksums, size caps, limits."""
