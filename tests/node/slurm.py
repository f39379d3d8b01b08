"""Slurm's daemons in the guest, and batch jobs."""

from guest import Guest
from node import Training, wait


def start_slurm(guest: Guest, settings: str = "") -> None:
    """`settings` are further lines of slurm.conf."""
    guest.run(
        """id alice || useradd -m alice
        [ -e /etc/munge/munge.key ] || sudo -u munge mungekey
        cp /etc/slurm/slurm.conf /etc/slurm/slurm.conf.original
        cat >>/etc/slurm/slurm.conf
        systemctl start munge slurmctld slurmd""",
        settings,
    )


def stop_slurm(guest: Guest) -> None:
    """The node's saved state goes too: a drain's reason would outlive even a resume."""
    guest.run(
        """systemctl stop slurmd slurmctld munge
        rm /var/lib/slurm/slurmctld/node_state*
        mv /etc/slurm/slurm.conf.original /etc/slurm/slurm.conf"""
    )


def submit(guest: Guest, name: str, launcher: str = "", options: str = "") -> tuple[Training, str]:
    """A batch job that calls the training behind `launcher`, and the job's id."""
    training = Training(guest, name)
    script = f"#!/bin/bash\nexport PYTHONPATH=/opt/test/frameworks\n{launcher} {' '.join(training.command)}\n"
    command = f"cd ~alice; sudo -u alice sbatch --parsable --mem=100 {options}"
    return training, guest.run(command, script).strip()


def await_end(guest: Guest, job: str) -> None:
    wait(f"job {job} to end", lambda: job not in guest.run("squeue -h -o %i").split())
