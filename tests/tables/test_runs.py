import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_hetero.model.run import Run
from slurm_hetero.tables.reader import TableError
from slurm_hetero.tables.runs import read_features, read_runs, write_runs

HEADER = "app,device,neighbours,seconds\n"
EXPECTED = [Run("a", "cpu", 1234.5), Run("a", "gpu:a100", 2.125, ("b", "c"))]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "a,cpu,,1234.5\na,gpu:a100,b+c,2.125",
        "\ufeffApp;Device;Neighbours;Seconds\r\na;CPU;;1.234,5\r\n;;;\r\n\r\na;GPU:a100;b + c;2,125\r\n",
        "Runs, March\nexported by app team\n\n" + HEADER + 'a, cpu, , "1,234.5"\na,gpu:a100,b+c,2.125,,\n',
        "sep=;\nseconds;app;neighbors;device;note\n1 234,5;a;;cpu;x\n2,125;a;b+c;gpu:a100\n",
        "app\tdevice\tneighbours\tseconds\ra\tcpu\t\t1.2345E+03\ra\tgpu:a100\tb+c\t2.125\r".encode("utf-16"),
        HEADER + 'a,cpu,,"1234,5"\n' + HEADER + 'a,gpu:a100,b+c,"2,125"\n',
    ],
    ids=range(6),
)
def test_files_as_people_save_them_read_the_same(saved, content):
    assert read_runs(saved(content)) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        *(
            (f"a,cpu,,1\n\na,cpu,,{bad}", "line 4: seconds is")
            for bad in ("0", "-1", "nan", "inf", "1e999", "", "12 s")
        ),
        ('a,cpu,,"1,234"', "line 2: seconds is '1,234', which could have a decimal mark or a thousands separator"),
        ('a,cpu,,1.5\na,cpu,,"2,5"', "line 3: seconds is '2,5'"),
        ("a,cpu,,1,5", "line 2: 5 cells, but the header has 4"),
        (",cpu,,1", "line 2: app is empty"),
        ("a,cpu,b+,1", "line 2: + joins neighbours"),
    ],
)
def test_a_fault_is_refused_by_its_line(saved, rows, message):
    with pytest.raises(TableError) as caught:
        read_runs(saved(HEADER + rows))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [("app,device,time\n", "no header with the columns"), (HEADER.encode() + b"caf\xe9,cpu,,1", "line 2: not UTF-8")],
)
def test_a_file_that_is_no_table_of_runs_is_refused(saved, content, message):
    with pytest.raises(TableError, match=message):
        read_runs(saved(content))


def test_times_may_be_dates(saved):
    (run,) = read_runs(saved("app,device,neighbours,seconds,time\na,cpu,,1,1970-01-02 00:00\n"))
    assert run.time == 86400


def test_features_may_have_gaps_but_not_two_rows_that_differ(saved):
    assert read_features(saved("App;x;y;remarks\na;0,5;NA;checked\nb;;2\n")) == {"a": {"x": 0.5}, "b": {"y": 2}}
    with pytest.raises(TableError, match="line 3"):
        read_features(saved("app,x\na,1\na,2\n"))


NAMES = st.text("ab=@'\",;#-/é", min_size=1, max_size=5)
WHOLE = st.none() | st.integers(0, 2**32)


@given(
    st.lists(
        st.builds(
            Run,
            app=NAMES,
            device=st.sampled_from(["cpu", "gpu:A100"]),
            seconds=st.floats(1e-300, 1e300),
            neighbours=st.lists(NAMES, max_size=2).map(tuple),
            source=st.sampled_from(["", "wall"]),
            time=st.none() | st.floats(0, 2e9),
            cores=WHOLE,
            gpus=WHOLE,
            job=WHOLE,
            owner=WHOLE,
        )
    )
)
def test_runs_survive_a_round_trip_and_hold_no_formula(tmp_path_factory, runs):
    text = io.StringIO()
    write_runs(runs, text)
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    path.write_text(text.getvalue())
    assert read_runs(path) == runs
    assert not any(cell.startswith(("=", "@", "-")) for row in csv.reader(text.getvalue().splitlines()) for cell in row)


def test_stray_quotes_do_not_swallow_rows(saved):
    with pytest.raises(TableError, match=r"line 4: .*a quote that is not closed"):
        read_runs(saved(HEADER + '"a,cpu,,1\nb,cpu,,2\n"c,cpu,,3\n'))
