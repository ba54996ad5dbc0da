"""Sandboxed, resumable batch work over private files."""

from furca.jobs.errors import JobError
from furca.jobs.items import count_items
from furca.jobs.job import Job
from furca.jobs.records import cancel_job, job_events, job_results, list_jobs, show_job
from furca.jobs.spec import Spec, load_spec

__all__ = [
    "Job",
    "JobError",
    "Spec",
    "cancel_job",
    "count_items",
    "job_events",
    "job_results",
    "list_jobs",
    "load_spec",
    "show_job",
]
