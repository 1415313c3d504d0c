from unittest import mock

import pytest

from slurm_hetero.client import job_log
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.facts import JobFacts, JobFile
from slurm_hetero.model.run import Submitted


def test_an_array_that_slurm_has_forgotten_is_not_taken_for_its_last_task():
    last = JobFacts(job=7, id="7_8", node="n1", device="cpu", submitted=Submitted(logs=("/a/slurm-7_8.out",)))
    with mock.patch.object(job_log, "Slurm") as slurm, mock.patch.object(job_log, "ServiceClient") as service:
        slurm().job.return_value, service().job_file.return_value = None, JobFile(facts=last)
        assert [each.name for each in job_log.log_paths("7_8", "")] == ["slurm-7_8.out"]
        with pytest.raises(HeteroError, match="one of its tasks, such as 7_8"):
            job_log.log_paths("7", "")
