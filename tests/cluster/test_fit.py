"""Wherever placement says that a job fits now, Slurm starts it there. FIT_DRAWS=2000 makes the full run.

Each draw is a request, two partitions, their nodes, and the jobs that already run there. The nodes are cloud nodes that
never finish booting, so Slurm allocates jobs to them and launches nothing.
"""

import os
import random
import time
from collections import Counter
from dataclasses import replace

import pytest
from site_kit import private_site

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.job import State, Update
from slurm_hetero.model.policy import DeviceOffer
from slurm_hetero.place import steering
from slurm_hetero.place.filter import filter_nodes
from slurm_hetero.place.request import Request
from slurm_hetero.place.slots import opening
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.scheduler.events import QueueRead
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.scheduler.view import View

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]

AT_ONCE = 50
DRAWS = int(os.environ.get("FIT_DRAWS", AT_ONCE))
SELECT = "CR_Core_Memory", "CR_CPU_Memory", "CR_Core_Memory,CR_ONE_TASK_PER_CORE", "CR_Core", "CR_CPU_Memory,CR_LLN"


def sometimes(chance, share, *choices):
    return [chance.choice(choices)] if chance.random() < share else []


def draw_node(chance, name, has_gpus):
    sockets, cores, threads = chance.choice([1, 2]), chance.choice([2, 3, 4]), chance.choice([1, 2])
    cpus = sockets * cores * chance.choice([threads, threads, 1])
    words = [
        f"NodeName={name} State=CLOUD CPUs={cpus} Sockets={sockets} CoresPerSocket={cores} ThreadsPerCore={threads}"
    ]
    words += [f"RealMemory={chance.choice([6000, 16000])} TmpDisk={chance.choice([100, 1000])}"]
    words += sometimes(chance, 0.3, "MemSpecLimit=2000") + sometimes(chance, 0.2, f"CpuSpecList=0-{threads - 1}")
    words += sometimes(chance, 0.7, "Features=a", "Features=a,b")
    return " ".join(words + ([f"Gres=gpu:a:{chance.choice([1, 2, 4])}"] if has_gpus else []))


def draw_partition(chance, name):
    words = [f"PartitionName={name} Nodes={name}n[1-2]"]
    words += sometimes(chance, 0.4, "DefMemPerCPU=900", "DefMemPerNode=3000")
    words += sometimes(chance, 0.3, "MaxMemPerCPU=1000", "MaxMemPerNode=5000")
    words += sometimes(chance, 0.2, "DefCpuPerGPU=2", "DefMemPerGPU=2500")
    return " ".join(words + sometimes(chance, 0.05, "OverSubscribe=EXCLUSIVE"))


def draw_request(chance, has_gpus):
    size = chance.choice([1, 2, 2, 3, 4, 6])
    options = chance.choice(
        [
            [f"-c{size}"],
            [f"-n{size}"],
            ["-N1", f"-n{size}"],
            ["-N1", "-n2", f"-c{chance.choice([2, 3])}"],
            [f"--ntasks-per-node={size}"],
            [f"--mincpus={size}"],
            ["-N2", f"--ntasks-per-node={chance.choice([1, 2, 3])}"],
            ["-N2", "-n3", f"-c{chance.choice([1, 2])}"],
            [],
        ]
    )
    options += sometimes(chance, 0.3, "--hint=nomultithread", "--threads-per-core=1", "--ntasks-per-core=1")
    memory = sometimes(chance, 0.6, "--mem=1000", "--mem=3G", "--mem=5000", "--mem-per-cpu=500", "--mem-per-cpu=1500")
    if has_gpus and chance.random() < 0.7:
        count = chance.choice([1, 1, 2])
        options += [
            chance.choice(
                [f"--gres=gpu:{count}", f"--gres=gpu:a:{count}", f"--gpus={count}", f"--gpus-per-node={count}"]
            )
        ]
        options += sometimes(chance, 0.3, "--cpus-per-gpu=2", "--cpus-per-gpu=3")
        if not any(each.startswith(("-n", "-N2", "--ntasks-per-node")) for each in options):
            options += sometimes(chance, 0.6, "--ntasks-per-gpu=1", "--ntasks-per-gpu=1", "--ntasks-per-gpu=2")
        memory = sometimes(chance, 0.2, "--mem-per-gpu=2000") or memory
    options += memory or sometimes(chance, 0.1, "--mem=0")
    return options + sometimes(chance, 0.25, "--tmp=500", "--constraint=a", "--constraint=b", "--exclusive")


def draw_layout(chance, has_gpus):
    lines = []
    for number in range(AT_ONCE):
        for name, gpus in ((f"own{number}", has_gpus[number]), (f"gpu{number}", True)):
            lines += [*(draw_node(chance, f"{name}n{each}", gpus) for each in (1, 2)), draw_partition(chance, name)]
    never_boot = {
        "ResumeProgram": "/bin/true",
        "SuspendProgram": "/bin/true",
        "SuspendTime": 9999,
        "ResumeTimeout": 9999,
    }
    settings = {"SelectTypeParameters": chance.choice(SELECT), "PrivateData": "cloud", **never_boot}
    nodes = (NodeLayout("cpu1", "cpu", core=0),)
    return Layout(nodes, undo_timer=False, slurm_conf=settings, slurm_lines=tuple(lines))


def sbatch(site, *options):
    """None if Slurm refuses it."""
    done = site.run("sbatch", "--parsable", "--output=/dev/null", "--time=9", *options, "--wrap=true", check=False)
    return done.stdout.strip() or None


def settle(site):
    """Until a whole pass of the main scheduler has begun since now."""
    slurm, marker = site.cluster.slurm, sbatch(site, "--partition=cpu", "--nice=1000")
    deadline = time.monotonic() + 30
    while slurm.job(marker).pending:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    time.sleep(0.2)


def as_placement_sees(slurm):
    """The cluster, and its jobs by id. The nodes are taken to be up."""
    slurm.read_settings()
    nodes = {each.name: replace(each, available=True, asleep=False) for each in slurm.nodes()}
    jobs, partitions = list(slurm.poll_jobs()), {each.name: each for each in slurm.partitions()}
    view = View(Settings(policy={"mode": "on"}), Outbox(), Knowledge())
    view.take_poll(QueueRead(time.time(), 1, jobs, nodes, partitions))
    view.take_policies(dict.fromkeys(nodes))
    while view.is_behind:
        view.catch_up()
    return view.cluster, {job.id: job for job in jobs}


def steer(slurm, chance, job, cluster, number):
    """To nodes that are drawn. Returns whether placement says that it fits there."""
    cluster.offers = {"gpu": DeviceOffer(partition=f"gpu{number}", gres="gpu:1")}
    rooms = {
        host.node.name: pool
        for pool in filter_nodes(Request(job, listed=("cpu", "gpu")), cluster).pools
        for host in (cluster.hosts[position] for position in pool.positions)
        if cluster.columns.fits_now(pool.wanted)[cluster.positions[host.node.name]] and opening(host, pool.wanted)
    }
    until, own = time.time() + 600, cluster.partitions[f"own{number}"].nodes
    if (moves := sorted(name for name, pool in rooms.items() if pool.added)) and chance.random() < 0.4:
        pool = rooms[name := chance.choice(moves)]
        slurm.update([(job, steering.begin_move(job, pool.partition.name, name, pool.partition.nodes, time.time()))])
        moved = slurm.job(job.id)
        slurm.update(
            [(moved, replace(steering.finish_move(moved, pool.partition.nodes, until, pool.added), open_gate=True))]
        )
        return True
    to = frozenset(chance.sample(sorted(own), min(2, job.node_count)))
    slurm.update([(job, replace(steering.narrow(job, to, own, until) or Update(), open_gate=True))])
    return len(to & rooms.keys()) == job.node_count


def play(site, chance, has_gpus):
    slurm, asked, outcomes = site.cluster.slurm, {}, []
    for node in (f"{kind}{number}n{each}" for number in range(AT_ONCE) for kind in ("own", "gpu") for each in (1, 2)):
        if chance.random() < 0.6:
            gpus = ["--gres=gpu:1"] if node.startswith("gpu") and chance.random() < 0.5 else []
            request = f"-c{chance.choice([1, 2, 3])}", f"--mem={chance.choice([500, 1000, 2000])}", *gpus
            sbatch(site, f"--partition={node[:-2]}", f"--nodelist={node}", *request)
    settle(site)
    site.run("scancel", "--state=pending", "--me")
    for number in range(AT_ONCE):
        for _ in range(20):  # until Slurm takes one
            options = draw_request(chance, has_gpus[number])
            if job := sbatch(site, f"--partition=own{number}", "--hetero-auto", "--begin=now+600", *options):
                asked[job] = number, options
                break
    cluster, jobs = as_placement_sees(slurm)
    said = {name: steer(slurm, chance, jobs[name], cluster, number) for name, (number, _) in asked.items()}
    settle(site)
    for job in (job for job in slurm.poll_jobs() if job.id in asked):
        verdict = "left" if jobs[job.id].unsteerable else (said[job.id], job.state is State.RUNNING)
        shown = site.run("scontrol", "show", "job", job.id).stdout if verdict in ((True, False), (False, True)) else ""
        outcomes.append((verdict, asked[job.id], jobs[job.id] if verdict == "left" else job, cluster, shown))
    return outcomes


def described(outcome, layout):
    verdict, (_, options), job, cluster, shown = outcome
    names = job.mark.to or cluster.partitions[job.partitions[0]].nodes
    lines = [line for line in layout.slurm_lines if line.split()[0].partition("=")[2] in {*names, *job.partitions}]
    free = [cluster.host(name).free for name in sorted(names)]
    got = [word for word in shown.split() if word.startswith(("Reason=", "TRES=", "AllocTRES=", "MinCPUsNode="))]
    return "\n  ".join(
        map(
            str,
            [
                (verdict, layout.slurm_conf["SelectTypeParameters"], options),
                *lines,
                free,
                (job.shape, job.exclusive),
                got,
            ],
        )
    )


@pytest.mark.timeout(180 + DRAWS)
def test_wherever_a_job_is_said_to_fit_slurm_starts_it():
    counts, wrong = Counter(), {(True, False): [], (False, True): []}
    seed = int(os.environ.get("FIT_SEED", 0))
    while counts.total() < DRAWS:
        chance = random.Random(seed := seed + 1)
        has_gpus = [chance.random() < 0.4 for _ in range(AT_ONCE)]
        with private_site(layout := draw_layout(chance, has_gpus)) as site:
            site.kill("service")
            for outcome in play(site, chance, has_gpus):
                counts[outcome[0]] += 1
                assert outcome[0] != "left", ("everyday requests are placed", outcome[1], outcome[2].unsteerable)
                if outcome[0] in wrong:
                    wrong[outcome[0]].append(f"FIT_SEED={seed - 1} {described(outcome, layout)}")
    print("said to fit, and started:", dict(counts), *wrong[False, True], *wrong[True, False], sep="\n")
    assert not wrong[True, False]
    assert counts[True, True] > 0.4 * DRAWS and counts[False, True] < 0.1 * DRAWS, "saying no is no answer either"
