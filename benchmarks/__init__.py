"""Measurements of Furca, and the peers that it is measured against."""
