import contextlib

from furca import jobs
from tests.jobs.support import ECHO, answering, write
from tests.jobs.test_running import TEN, interrupt


def test_a_spec_passes_its_setting_on_and_may_change_it_before_a_resume(tmp_path):
    spec, given = write(tmp_path, ECHO, TEN), []
    job_id = interrupt(spec, 3, answering())
    spec.write_text("speculate = false\n" + spec.read_text())

    def open_model(name, **options):
        given.append(options)
        return contextlib.nullcontext(answering())

    assert jobs.Job.resume(job_id).run(open_model=open_model)["status"] == "complete"
    assert given == [{"speculate": False}]
