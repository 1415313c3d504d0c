"""The node, partition and scheduling keys of slurm.conf from Slurm 22.05 to 26.05, by what they mean for placement.

The names are those that scontrol prints, in lower case. A key of a node or a partition, or a SelectTypeParameters, that
is in no class leaves jobs to Slurm.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Classes(NamedTuple):
    modelled: frozenset[str]
    no_bearing: frozenset[str]
    left_to_slurm: frozenset[str]  # unless it is off

    def has(self, key: str) -> bool:
        return any(key.lower() in each for each in self)

    def unmodelled(self, fields: Mapping[str, str]) -> str | None:
        """The first that is set, and that placement cannot follow."""
        for key, value in fields.items():
            name = key.lower()
            if name not in self.modelled and name not in self.no_bearing and value.lower() not in _OFF:
                return f"{key}={value}" if value else key
        return None


_OFF = ("no", "none", "n/a", "(null)", "unlimited", "0")


def _classes(modelled: str, no_bearing: str, left_to_slurm: str) -> Classes:
    return Classes(*(frozenset(names.lower().split()) for names in (modelled, no_bearing, left_to_slurm)))


NODE = _classes(
    modelled="""
    ActiveFeatures AllocMem AvailableFeatures Boards CPUAlloc CPUEfctv CPUSpecList CPUTot CoreSpecCount CoresPerSocket
    Gres GresUsed MemSpecLimit NodeName Partitions RealMemory ReservationName Sockets State ThreadsPerCore TmpDisk
    Weight
    """,
    # A node has an owner, or a label, only through an option or a setting that is classed itself.
    no_bearing="""
    AllocTRES Arch AveWatts BcastAddr BootTime CPULoad CapWatts CfgTRES Comment CpuBind CurrentWatts ExtSensorsJoules
    ExtSensorsTemp ExtSensorsWatts Extra FreeMem InstanceId InstanceType LastBusyTime MCS_label NextState NodeAddr
    NodeHostName OS Owner Parameters Port Reason ResumeAfterTime SlurmdStartTime SuspendTime TLSCertLastRenewal
    TLSCertTokenSet Topology Version
    """,
    left_to_slurm="GresDrain RestrictedCoresPerGPU",
)
PARTITION = _classes(
    modelled="""
    AllocNodes AllowAccounts AllowGroups AllowQos DefMemPerCPU DefMemPerNode DefaultTime DenyAccounts DenyQos Exclusive
    JobDefaults LLN MaxMemPerCPU MaxMemPerNode MaxNodes MaxTime MinNodes NodeSets Nodes OverSubscribe PartitionName
    OverTimeLimit PreemptMode PriorityTier QoS ReqResv RootOnly SelectTypeParameters State TRESBillingWeights Topology
    """,
    no_bearing="""
    Alternate CpuBind Default DisableRootJobs GraceTime Hidden PowerDownOnIdle
    PriorityJobFactor ResumeTimeout SuspendTime SuspendTimeout TRES TotalCPUs TotalNodes
    """,
    left_to_slurm="ExclusiveTopo ExclusiveUser MaxCPUsPerNode MaxCPUsPerSocket",
)
SELECT_TYPE_PARAMETERS = _classes(
    modelled="CR_CPU CR_CPU_Memory CR_Core CR_Core_Memory CR_LLN CR_Memory CR_ONE_TASK_PER_CORE LL_SHARED_GRES NONE",
    no_bearing="""
    CR_CORE_DEFAULT_DIST_BLOCK CR_NO_DIST_TOPO_BLOCK CR_Pack_Nodes MULTIPLE_SHARING_GRES_PJ ONE_TASK_PER_SHARING_GRES
    OTHER_CONS_RES OTHER_CONS_TRES
    """,
    left_to_slurm="CR_Socket CR_Socket_Memory ENFORCE_BINDING_GRES",
)
# The rest of SchedulerParameters, and of the Priority keys, only order the queue or pace Slurm's passes over it. The
# order is read from the queue itself, and a job that then does not start is put back.
SCHEDULING = _classes(
    modelled="""
    DefMemPerCPU DefMemPerNode GresTypes JobDefaults MaxMemPerCPU MaxMemPerNode PreemptMode PreemptType
    SchedulerParameters SchedulerType SelectType SelectTypeParameters TopologyPlugin
    """,
    no_bearing="""
    EnforcePartLimits MaxArraySize MaxBatchRequeue MaxDBDMsgs MaxJobCount MaxJobId MaxNodeCount MaxStepCount
    MaxTasksPerNode MCSParameters NodeFeaturesPlugins PreemptExemptTime PreemptParameters PriorityCalcPeriod
    PriorityDecayHalfLife PriorityFavorSmall PriorityFlags PriorityMaxAge PriorityParameters
    PrioritySiteFactorParameters PrioritySiteFactorPlugin PriorityType PriorityUsageResetPeriod PriorityWeightAge
    PriorityWeightAssoc PriorityWeightFairShare PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS
    PriorityWeightTRES SchedulerTimeSlice TopologyParam
    """,
    left_to_slurm="MCSPlugin",
)
