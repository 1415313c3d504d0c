import pytest

from slurm_hetero.slurm.log_paths import log_paths

ROW = {"BatchFlag": "1", "BatchHost": "n1", "WorkDir": "/w", "JobID": "12", "ArrayJobID": "12", "ArrayTaskID": "N/A"}
ROW |= {"RestartCnt": "1", "Name": "my job", "UserID": "0", "StdOut": "", "StdErr": ""}
TASK = {"ArrayJobID": "9", "ArrayTaskID": "13"}


@pytest.mark.parametrize(
    ("shown", "paths"),
    [
        ({"StdOut": "/w/slurm-12.out", "StdErr": "/w/slurm-12.out"}, ["/w/slurm-12.out"]),
        (TASK | {"StdOut": "/w/slurm-12.out", "StdErr": "/w/slurm-12.out"}, ["/w/slurm-9_13.out"]),
        (TASK | {"WorkDir": "/5%a", "StdOut": "/5%a/slurm-%A_%a.out"}, ["/5%a/slurm-9_13.out"]),
        (TASK | {"StdOut": "%x-%A_%4a.%b", "StdErr": "/e/%u/%j.%N.%r"}, ["/w/my job-9_0013.3", "/e/root/12.n1.1"]),
        ({"StdOut": "%A_%a-%J.%s.%n%t.100%%j%q"}, ["/w/12_4294967294-12.batch.00.100%j%q"]),
        ({"StdOut": "/a/\\%j", "StdErr": "(null)"}, ["/a/%j"]),
        ({"StdErr": "e"}, ["/w/slurm-12.out", "/w/e"]),
        ({"BatchFlag": "0"}, []),
        ({"BatchHost": "n/a"}, []),
    ],
)
def test_a_pattern_is_filled_in_as_slurm_does(shown, paths):
    assert list(log_paths(ROW | shown)) == paths
