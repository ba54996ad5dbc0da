"""Pure conversions between the types of `core` and each HTTP protocol. No I/O."""
