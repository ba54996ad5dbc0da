"""Interventions: edits to a model's activations, as plain data."""

from furca.core.interventions import (
    Add,
    ExcludeExperts,
    ForceExperts,
    Intervention,
    Mask,
    Replace,
    Scale,
    Zero,
)
from furca.core.schedule import Schedule

__all__ = [
    "Add",
    "ExcludeExperts",
    "ForceExperts",
    "Intervention",
    "Mask",
    "Replace",
    "Scale",
    "Schedule",
    "Zero",
]
