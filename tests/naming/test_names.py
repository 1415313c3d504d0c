import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_hetero.model.policy import CatalogueApp
from slurm_hetero.naming.command import name_of_process
from slurm_hetero.naming.owner import app_of
from slurm_hetero.naming.script import read_script, real_command


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("#SBATCH -n 4\nmodule load gromacs\ncd $SCRATCH/run\nsrun -n 4 gmx mdrun -s x.tpr\ncp md.log ~", "gmx mdrun"),
        ("gmx grompp -f md.mdp && gmx mdrun", "gmx mdrun"),
        ("mpirun -np 4 --mca btl self lmp -in in.lj > log 2>&1\npython plot.py", "lmp"),
        ("mpirun -np $SLURM_NTASKS $MPI_FLAGS /opt/wrf/bin/wrf", "wrf"),
        ("apptainer exec --nv -B /data image.sif python3.11 -u proj/train.py --lr 1", "python proj/train.py"),
        ("cd /home/me/proj\npython train.py", "python proj/train.py"),
        ("python -W ignore -m pkg.train --epochs 3", "python -m pkg.train"),
        ("python -c 'print(\"a secret\")'", "python"),
        ("python - <<EOF\nimport secret\nEOF\n", "python"),
        ('EXE=/opt/bin/vasp_std\nRUN="srun --mpi=pmix -n 8"\n$RUN "${EXE}"', "vasp_std"),
        ("${SOLVER:-cp2k.psmp} -i in", "cp2k.psmp"),
        ("OMP_NUM_THREADS=4 time timeout 1h env A=1 taskset -c 0 ./solver", "solver"),
        ("for i in $(seq 3); do\n  bwa mem \\\r\n ref.fa | gzip > out\ndone\r\nsleep 1\r\n", "bwa mem"),
        ("cat > in <<'END'\nnot a command\nEND\norca in # not_this", "orca"),
        ("srun bash -c 'cd sim; ./run.sh'", "sim/run.sh"),
        ("bash jobs/run.sh", "jobs/run.sh"),
        ("conda run -n env torchrun --nproc_per_node 4 a/b.py", "python a/b.py"),
        ("tar xf in.tar; sleep 5 | tee log", "tar"),
        ("g++ -O2 a.cpp", "g__"),
        ('# properties = {"type": "single", "rule": "align", "input": []}\npython -m snakemake', "snakemake align"),
        ("python -m snakemake --snakefile S --target-jobs 'sort:sample=A' --cores 1", "snakemake sort"),
        ("# NEXTFLOW TASK: RNASEQ:FASTQC (sample 3)\nnxf_main", "nextflow RNASEQ:FASTQC"),
        ("### ---\n### name: 'ALIGN (2)'\n", "nextflow ALIGN"),
        ("echo hello; $UNKNOWN", None),
        ("matlab -batch \"rng(3); out = fit('secret'); exit\"", "matlab fit"),
        ("R -q --slave -f a/b.R --args secret", "R a/b.R"),
        ("python3 < solve.py", "python solve.py"),
        ("python -uc 'import secret' --token secret", "python"),
        ("accelerate launch --config_file a.yaml -m lab.tune --key secret", "python -m lab.tune"),
        ("singularity run -B /a $HOME/blast_2.14.sif -query secret", "blast"),
        ("singularity exec --bind /data $OPTS $IMG $PYTHON fit.py", "python fit.py"),
        ("srun --new-option 4 --gres gpu:1 -K nsys profile --stats true -o r ./md", "md"),
        ("$MPIEXEC -n $NP $(which xhpl)", "xhpl"),
        ("$SOLVER secret", None),
        ("apptainer exec $SIF bash -l <<EOF\nsource env\npython go.py\nEOF\n", "python go.py"),
        ("srun ray start --head --block &\npython tune.py", "python tune.py"),
        ("./gpu_job.sh secret", "gpu_job.sh"),
        ('run() { srun "$@"; }; tidy() { ./never; }; run abinit in', "abinit"),
        ('A=(salmon quant); A+=(-p 4)\n"${A[@]}"; multiqc .', "salmon quant"),
        ("ls *.fa | xargs -P 8 -I {} mafft {}", "mafft"),
        ("python -c 'import torch'; pip install x; python fit.py; python evaluate.py", "python fit.py"),
        ("set exe = /opt/roms\nif ($a == 1) then\n echo\nendif\nmpirun $exe >& log", "roms"),
        ("#SBATCH -J sweep_12\npython -u -m submitit.core._submit /logs", "submitit sweep"),
        ("python -m submitit.core._submit /scratch/bees/outputs/2025-01-01/%j", "submitit bees"),
        ("#SBATCH -J dask-worker\npython -m distributed.cli.dask_worker tcp://secret:1", "dask"),
        ("#SBATCH --job-name=parsl.stage_2.block-0.1798530998.13\nprocess_worker_pool.py -a secret", "parsl stage_2"),
        ("/bin/bash /x/wf/8f2a/call-Align/shard-3/execution/script", "cromwell Align"),
        ('srun bash -c "\n cd $HOME/bees\n echo $A\n $B\n python \\\n go.py\n"', "python bees/go.py"),
        ("mpirun -np 4 a.out", "a.out"),
        ("srun -u ./heat.out > heat.txt", "heat.out"),
        ("srun --new-option log.out solver", "solver"),
        ("sage -q curves/rank.sage secret", "sage curves/rank.sage"),
        ("streamlit run board.py", "streamlit board.py"),
        ("gunicorn -w 2 -b host:80 shop.web:app", "gunicorn shop.web"),
        ("solver user:secret", "solver"),
        ("python3 -u $@", "python $"),
        ("kaggle download x; ./check_all; wandb sync", "check_all"),
        ("cat > in <<EOF\nsecret\nEOF\n$SOLVER", None),
        ("n=$((1 << k))\nsrun solver\nk", "solver"),
        ("f() { f; f; }; f; " + "(" * 5000 + "a", None),
    ],
)
def test_real_command(script, expected):
    assert real_command(f"#!/bin/bash\n{script}") == expected


@pytest.mark.parametrize("opening", ["cat > in <<EOF", "cat <<-'EOF' >in.sh", "python - << EOF"])
@pytest.mark.parametrize("line", ["C 0.1 0.2 0.3\n", "a | b\r\n", "# it's a remark\n"])
def test_a_long_here_document_does_not_hide_the_command_after_it(opening, line):
    assert real_command(f"{opening}\n{line * 20_000}EOF\nsrun pw.x -in in\n") == "pw.x"


@given(
    st.lists(st.sampled_from([*"\"'`\\$(){}<>|&;#=\n -", "<<E", "srun", "python", "bash", "-c", "cd", "x", "\udcff"]))
)
def test_any_text_gives_a_clean_name_or_none(pieces):
    name = real_command("".join(pieces))
    assert name is None or (name.isascii() and name.isprintable() and "+" not in name)


@pytest.mark.parametrize(
    ("script", "seen", "name"),
    [
        ("bash run.sh", "wrf", "wrf"),
        ("$SOLVER in", "cp2k.psmp", "cp2k.psmp"),
        ("python a.py; python b.py", "python proj/a.py", "python a.py"),
        ("odd-launcher ./md", "md", "md"),
        ("spades.py -t 4", "spades-core", "spades.py"),
        ("# NEXTFLOW TASK: ALIGN\nnxf_main", "bwa mem", "nextflow ALIGN"),
    ],
)
def test_the_process_that_did_the_work_corrects_a_name_that_was_in_doubt(script, seen, name):
    assert read_script(script).corrected_by(seen) == name


@pytest.mark.timeout(20)
@pytest.mark.parametrize("piece", ["cat|", "cat <<E\n", 'a="$a$a"\n', "${", "\n"])
def test_a_script_that_would_keep_a_parser_busy_is_cut_short(piece):
    assert real_command("srun solver\n" + piece * 30_000) == "solver"


def test_a_process_that_rewrites_its_title_gives_away_no_more_than_a_word():
    assert name_of_process(["worker: user=me password=secret"], "/") == "worker"


def test_an_app_is_one_users_own_unless_the_catalogue_names_it():
    catalogue = [CatalogueApp(name="gromacs", commands=("gmx* mdrun",))]
    assert app_of(1, None, "run.sh", catalogue) != app_of(2, None, "run.sh", catalogue)
    assert app_of(1, None, "gmx_mpi mdrun", catalogue) == app_of(2, None, "gmx mdrun", catalogue) == "gromacs"
    assert app_of(1, "mine", "gmx mdrun", catalogue) == "1/mine"
    assert app_of(1, "gromacs", "miner", catalogue) == "1/gromacs"
    assert app_of(1, None, None, catalogue) is None
