"""Planted waits and their mended twins, under LLVM's real runtime."""

import pytest

from slurm_hetero.diagnose.deep import build
from slurm_hetero.diagnose.deep.diagnosis import diagnose_case
from slurm_hetero.diagnose.deep.openmp import llvms_runtime
from slurm_hetero.model.base import HeteroError

COMPILERS = [f"{name} -g -fopenmp -fno-optimize-sibling-calls" for name in ("gcc", "clang")]


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [("uneven", "barrier-wait", "uneven"), ("locked", "lock-wait", "holder"), ("tasks", "barrier-wait", None)],
)
def test_a_wait_is_blamed_on_its_cause(built, line_of, compiler, name, kind, cause):
    """Other work on the machine adds waits of its own. benchmarks/idle_cores checks the costs, and the mended twins."""
    found = diagnose_case([str(built("teams.c", compiler)), name, "faulty", "1"], ["openmp"], None, 60)[0].findings
    first = next(each for each in found if each.kind == kind)
    assert first.places[0].file.endswith("teams.c") and (not cause or str(first.places[0]) == line_of("teams.c", cause))
    assert name != "uneven" or "Thread 1 is mostly the last" in first.evidence


@pytest.mark.long
def test_openmp_behind_a_script_is_studied_by_default(built, deep, tmp_path):
    found = deep("--html=page.html", "--", "sh", "-c", f"exec {built('teams.c', COMPILERS[0])} uneven faulty 1")
    assert (found["openmp"]["threads"], len(found["threads"]["true_sharing"])) == (2, 2)
    assert 'alt="Idle time by its cause"' in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("name", ["libomp.so.5", "libomp.so", "libiomp5.so"])
@pytest.mark.parametrize("is_from_module", [True, False])
def test_llvms_runtime_is_found_under_each_of_its_names(tmp_path, monkeypatch, name, is_from_module):
    (tmp_path / name).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path) * is_from_module)
    ask, system = build.output_of, [] if is_from_module else [f"-B{tmp_path}"]
    # This machine's own copy is hidden.
    monkeypatch.setattr(build, "output_of", lambda *words: ask(*words, *system).replace("/usr/", "/hidden/"))
    assert llvms_runtime().samefile(tmp_path / name)


def test_without_a_runtime_that_reports_it_says_what_is_needed():
    with pytest.raises(HeteroError, match="libomp5"):
        diagnose_case(["true"], ["openmp"], None, 60)
