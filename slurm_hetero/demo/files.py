"""Writes a private cluster's configuration into its folder."""

import itertools
import os
import pwd
import secrets
from collections.abc import Mapping
from pathlib import Path

import tomli_w

from slurm_hetero.demo import accounting
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.demo.machine import Loopback, shipped
from slurm_hetero.slurm.commands import Commands
from slurm_hetero.store import acl

_NODE_MEMORY_MB = 4096
_WITH_CGROUPS = {
    "ProctrackType": "proctrack/cgroup",
    "TaskPlugin": "task/cgroup",
    "JobAcctGatherType": "jobacct_gather/cgroup",
}


def write_slurm_files(folder: Path, layout: Layout, loopback: Loopback, ports: Mapping[str, int]) -> None:
    user = pwd.getpwuid(os.geteuid()).pw_name
    settings = {
        "ClusterName": "hetero",
        "SlurmctldHost": f"{loopback.host}({loopback.address})",
        "SlurmctldPort": ports["slurmctld"],
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthType": "auth/munge",
        "AuthInfo": f"socket={folder}/munge.sock",
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool/%n",
        "SlurmctldPidFile": folder / "state/slurmctld.pid",
        "SlurmdPidFile": folder / "state/slurmd-%n.pid",
        "SlurmdLogFile": folder / "steps-%n.log",
        "PlugStackConfig": folder / "plugstack.conf",
        "JobSubmitPlugins": "lua",
        "SlurmdParameters": "config_overrides",
        **(_WITH_CGROUPS if layout.cgroups else {"ProctrackType": "proctrack/linuxproc", "TaskPlugin": "task/none"}),
        "MpiDefault": "none",
        "MailProg": "/bin/true",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "DefMemPerCPU": 256,
        "GresTypes": "gpu,phi,shard" if any(node.shards for node in layout.nodes) else "gpu,phi",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=2",
        "ReturnToService": 2,
        "KillWait": 1,
        **(accounting.slurm_settings(folder, loopback, ports) if layout.accounting else {}),
        **layout.slurm_conf,
    }
    if loopback.environment:  # srun listens too, and a job with --export=NONE would not pass this on to it
        settings["TaskProlog"] = prolog = folder / "task-prolog"
        prolog.touch(mode=0o755)
        prolog.write_text("#!/bin/sh\n" + "".join(f"echo export {k}={v}\n" for k, v in loopback.environment.items()))
    lines = [f"{key}={value}" for key, value in settings.items()]
    for node in layout.nodes:
        gres = f"{node.gres},shard:{node.shards}" if node.shards else node.gres
        own = ("Gres", gres), ("Features", node.features), ("Weight", node.weight)
        extras = "".join(f" {key}={value}" for key, value in own if value)
        lines.append(
            f"NodeName={node.name} NodeHostname={node.name} NodeAddr={loopback.address} Port={ports[node.name]} "
            f"CPUs={node.slots} RealMemory={_NODE_MEMORY_MB}{extras}"
        )
        (folder / "spool" / node.name).mkdir(parents=True)
    for index, partition in enumerate(dict.fromkeys(node.partition for node in layout.nodes)):
        names = ",".join(node.name for node in layout.nodes if node.partition == partition)
        default = "NO" if index else "YES"
        lines.append(
            f"PartitionName={partition} Nodes={names} Default={default} {layout.partition_conf.get(partition, '')}"
        )

    (folder / "state").mkdir()
    (folder / "slurm.conf").write_text("\n".join([*lines, *layout.slurm_lines]) + "\n")
    (folder / "gres.conf").write_text("".join(_gres_lines(node) for node in layout.nodes if node.gres))
    version = Commands({**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}).version
    plugin = f"optional {folder}/hetero.so service=127.0.0.1:{ports['service']} {layout.plugin_settings}"
    (folder / "plugstack.conf").write_text(f"{plugin.rstrip()}\n")
    without_cgroups = "CgroupPlugin=disabled\n" if version >= (24, 5) else ""
    (folder / "cgroup.conf").write_text("ConstrainRAMSpace=yes\n" if layout.cgroups else without_cgroups)
    (folder / "job_submit.lua").write_text(_job_submit(folder, layout))
    (folder / "control").mkdir()
    _write_private(folder / "munge.key", secrets.token_hex(64))


def write_hetero_files(folder: Path, layout: Layout, ports: Mapping[str, int]) -> str:
    """Returns a Redis URL with all rights. The daemons get only those that a site gives them."""
    password, address = secrets.token_hex(16), f"127.0.0.1:{ports['redis']}/0"
    redis_lines = [
        "bind 127.0.0.1",
        f"port {ports['redis']}",
        'save ""',
        f"requirepass {password}",
        *layout.redis_lines,
    ]
    redis_lines += [acl.service_rule(password), *(acl.node_rule(node.name, password) for node in layout.nodes)]
    _write_private(folder / "redis.conf", "\n".join(redis_lines) + "\n")
    kinds = {node.gres.partition(":")[0]: node.partition for node in layout.nodes if node.gres}
    service = {
        "redis_url": f"redis://{acl.SERVICE_USER}:{password}@{address}",
        "port": ports["service"],
        "poll_seconds": 1,
        "policy": {"mode": "on", "patience_seconds": layout.patience_seconds, **layout.policy},
        "devices": {kind: {"partition": partition, "gres": f"{kind}:1"} for kind, partition in kinds.items()},
        **layout.service,
    }
    _write_private(folder / "service.toml", tomli_w.dumps(service))
    for node in layout.nodes:
        agent = {
            "node": node.name,
            "redis_url": f"redis://{acl.node_user(node.name)}:{password}@{address}",
            "socket": str(folder / f"agent-{node.name}.sock"),
            "interval_seconds": 1,
            "slurmd_spool_dir": str(folder / "spool" / node.name),
            "state_dir": str(folder / "state" / node.name),
            "policy": {},
            **layout.agent,
            **node.agent,
        }
        _write_private(folder / f"agent-{node.name}.toml", tomli_w.dumps(agent))
    return f"redis://:{password}@{address}"


def _job_submit(folder: Path, layout: Layout) -> str:
    """The site's rules, and then the line that sites are given, with this cluster's paths."""
    line = (shipped("deploy") / "slurm/job_submit.lua").read_text().replace("/usr/lib/slurm-hetero", str(folder))
    functions = {
        "slurm_job_submit(job_desc, part_list, submit_uid)": layout.site_rules,
        "slurm_job_modify(job_desc, job_rec, part_list, modify_uid)": layout.site_update_rules,
    }
    rules = "".join(f"function {head}\n{body}\nreturn slurm.SUCCESS\nend\n" for head, body in functions.items() if body)
    return rules + line.replace("install()", f'install{{off_file = "{folder}/control/off"}}')


def _gres_lines(node: NodeLayout) -> str:
    """Slurm insists on a device file for each GPU, and any that exists will do."""
    files, lines = iter(("/dev/null", "/dev/zero", "/dev/full", "/dev/random")), []
    for name, *model, count in (each.split(":") for each in node.gres.split(",")):
        own = ",".join(itertools.islice(files, int(count)))
        backing = f"File={own}" if name == "gpu" else f"Count={count} Flags=CountOnly"
        lines.append(f"Name={name} {f'Type={model[0]} ' if model else ''}{backing}")
    lines += [f"Name=shard Count={node.shards}"] if node.shards else []
    return "".join(f"NodeName={node.name} {line}\n" for line in lines)


def _write_private(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)
