"""The backend seam and its implementations."""
