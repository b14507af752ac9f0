"""The Lightning cluster environment of a run, which never takes its rank from the job that it runs in."""

import os

from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment


class StandaloneEnvironment(LightningEnvironment):
    """One node, on which the run spawns its own processes. Ignores the variables of Slurm, LSF, MPI and torchrun."""

    def __init__(self) -> None:
        super().__init__()
        self.parent_pid = os.getpid()
        self.port: int | None = None

    @property
    def creates_processes_externally(self) -> bool:
        return False

    @property
    def main_address(self) -> str:
        return "127.0.0.1"

    @property
    def main_port(self) -> int:
        self.port = self.port or find_free_network_port()
        return self.port

    def local_rank(self) -> int:
        # Lightning overwrites LOCAL_RANK only in the processes that it spawns.
        return 0 if os.getpid() == self.parent_pid else super().local_rank()

    def node_rank(self) -> int:
        return 0

    def teardown(self) -> None:
        """Keep WORLD_SIZE, which belongs to the calling program."""


def create_cluster_environment(is_distributed: bool) -> ClusterEnvironment:
    """Return the environment plugin for a Trainer, which spawns a process per device if `is_distributed`."""
    if is_distributed:
        # With this torchrun variable, rank 0 would wait for torchrun's store instead of hosting its own.
        os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    elif SLURMEnvironment.detect() and os.environ["SLURM_NTASKS"] == "1":
        return SLURMEnvironment()  # requeues the job on SIGUSR1
    return StandaloneEnvironment()
