"""Every source, under the name by which the config and the metrics know it."""

from slurm_hetero.agent.config import AgentConfig
from slurm_hetero.agent.job_files import JobFiles
from slurm_hetero.agent.readers import Readers, Status
from slurm_hetero.agent.sources import Source
from slurm_hetero.agent.sources.amd import Amd
from slurm_hetero.agent.sources.bandwidth import Bandwidth
from slurm_hetero.agent.sources.cgroup import Cgroup
from slurm_hetero.agent.sources.host import Host
from slurm_hetero.agent.sources.identity import Identity
from slurm_hetero.agent.sources.kernels import Kernels
from slurm_hetero.agent.sources.nvml import Nvml
from slurm_hetero.agent.sources.opencl import OpenCl
from slurm_hetero.agent.sources.output import Output
from slurm_hetero.agent.sources.perf import Perf
from slurm_hetero.agent.sources.phi import Phi
from slurm_hetero.agent.sources.pressure import Pressure
from slurm_hetero.agent.sources.probe import Probe
from slurm_hetero.agent.sources.processes import Processes
from slurm_hetero.agent.sources.progress import Progress
from slurm_hetero.agent.sources.rapl import Rapl
from slurm_hetero.agent.sources.resctrl import Resctrl
from slurm_hetero.agent.sources.topology import Topology
from slurm_hetero.agent.subprocess_probes import Idle

_PATIENCE_SECONDS = 2.0


def open_sources(config: AgentConfig, idle: Idle, job_files: JobFiles, passive: bool = False) -> Readers:
    """`passive` sources change nothing, so that they can be read beside a running agent."""
    no_counters = Status("off", "it takes hardware counters, which jobs may want. To allow it, set use_counters = true")
    no_peaks = Status("off", "it loads devices that a new job may want. To allow it, set measure_peaks = true")
    no_probe = Status("off", "it is optional, and of use where perf has no hardware counters. Set probe_seconds = 60")
    sources: dict[str, Source | Status] = {
        "host": Host(),
        "processes": Processes(),
        "cgroup": Cgroup(),
        "pressure": Pressure(),
        "topology": Topology(),
        "identity": Identity(),
        "progress": Progress(job_files, passive),
        "kernels": Kernels(job_files, passive),
        "output": Output(config.read_all_output),
        "perf": Perf() if config.use_counters else no_counters,
        "resctrl": Resctrl(config.node, passive) if config.use_counters else no_counters,
        "nvml": Nvml(),
        "amd": Amd(use_counters=config.use_counters),
        "phi": Phi(),
        "rapl": Rapl(),
        "opencl": OpenCl(idle, config.state_dir) if config.measure_peaks else no_peaks,
        "bandwidth": Bandwidth(idle, config.state_dir) if config.measure_peaks else no_peaks,
        "probe": Probe(idle, config.state_dir, config.probe_seconds) if config.probe_seconds else no_probe,
    }
    off = Status("off", "the config lists it in disabled_sources. Take it out of that list")
    return Readers(
        {name: off if name in config.disabled_sources else each for name, each in sources.items()}, _PATIENCE_SECONDS
    )
