"""The prolog and epilog under a real Slurm, installed as docs/slurm.md says."""

from collections.abc import Iterator

import pytest
from guest import NODE, Guest
from node import Agent, change_gpus, start_unit, stop_unit, wait
from slurm import await_end, start_slurm, stop_slurm, submit

HELD = "vramscope_gpu_allocation_info"
FOLDER = "/run/vramscope-slurm"
SETTINGS = """Prolog=/usr/local/bin/vramscope-job-mapping
Epilog=/usr/local/bin/vramscope-job-mapping
Epilog=/usr/local/bin/vramscope-epilog
PrologFlags=Contain
GresTypes=gpu,shard
"""
# By NVML's index. Slurm is given the minors 1 to 3, so its index 0 is neither minor 0 nor NVML's 0.
MINORS = [2, 3, 0, 1]
FIRST_GPU = "GPU-00000003-0000-0000-0000-000000000000"


@pytest.fixture(scope="module")
def agent(guest: Guest) -> Iterator[Agent]:
    guest.run(
        """install /opt/test/packaging/slurm/vramscope-* /usr/local/bin/
        cp /etc/slurm/slurm.conf /opt/test/slurm.conf
        sed -i '/^NodeName/s/$/ Gres=gpu:3,shard:6/' /etc/slurm/slurm.conf
        printf 'Name=gpu File=/dev/nvidia[1-3]\\nName=shard Count=6\\n' >/etc/slurm/gres.conf
        mkdir /opt/test/proc
        ln -s /proc/sys /opt/test/proc/sys"""
    )
    # The stand-in is only a library, so the files of the driver's kernel module are made here.
    for index, minor in enumerate(MINORS):
        folder = f"/opt/test/proc/driver/nvidia/gpus/0000:{index}a:00.0"
        guest.run(
            f"""mknod /dev/nvidia{minor} c 195 {minor}
            mkdir -p {folder}
            echo 'Device Minor: {minor}' >{folder}/information"""
        )
    guest.write("/etc/default/vramscope-slurm", "VRAMSCOPE_PATH_PROCFS=/opt/test/proc\n")
    start_slurm(guest, SETTINGS)
    started = start_unit(guest)
    change_gpus(guest, "\n".join(f"gpu {index} minor={minor}" for index, minor in enumerate(MINORS)))
    guest.run(
        f"""echo VRAMSCOPE_SLURM_JOB_MAPPING_DIR={FOLDER} >>/etc/default/vramscope
        systemctl restart vramscope"""
    )
    started.await_series("vramscope_gpu_up")
    yield started
    stop_unit(guest)
    stop_slurm(guest)
    guest.run(
        f"""mv /opt/test/slurm.conf /etc/slurm/slurm.conf
        rm -rf /etc/slurm/gres.conf /etc/default/vramscope-slurm /dev/nvidia? /opt/test/proc {FOLDER}"""
    )


def allocate(guest: Guest, options: str) -> str:
    """A job that runs nothing."""
    output = guest.run(f"cd ~alice; sudo -u alice salloc --no-shell --mem=100 {options} 2>&1")
    return output.split("Granted job allocation ")[1].split()[0]


def holders(agent: Agent) -> set[str]:
    return {sample.labels["slurm_job_id"] for sample in agent.scrape().select(HELD)}


def cancel(guest: Guest, job: str) -> None:
    guest.run(f"scancel {job}")
    await_end(guest, job)


def test_a_job_that_runs_nothing_is_charged_to_its_user_and_account(guest: Guest, agent: Agent) -> None:
    job = allocate(guest, "--gres=gpu:1 --account=physics")
    owner = {"slurm_job_id": job, "slurm_job_user": "alice", "slurm_job_account": "physics"}
    [held] = agent.await_series(HELD, **owner).select(HELD)
    assert held.labels["hw_id"] == FIRST_GPU
    assert guest.run(f"cd {FOLDER}; grep . [0-9]* /dev/null") == f"3:{job}\n"
    agent.await_series("vramscope_workload_memory_limit_bytes", slurm_job_id=job)
    agent.await_series("vramscope_workload_gpu_allocated_seconds_total", **owner)
    # With SLUIDs, this is where the agent finds the number.
    stepd = f"$(head -n 1 /sys/fs/cgroup/*/*slurmstepd.scope/job_{job}/step_extern/slurm/cgroup.procs)"
    assert guest.run(f"tr -d '\\0' </proc/{stepd}/cmdline").startswith(f"slurmstepd: [{job}.")

    cancel(guest, job)
    [end] = agent.await_events({"slurm.job.id": job}, workload_ends=True)
    assert (end["attributes"]["slurm.job.user"], end["attributes"]["slurm.job.account"]) == (
        "alice",
        "physics",
    )
    assert not holders(agent)
    assert guest.run(f"find {FOLDER} -name '[0-9]*'") == ""
    assert guest.run("sinfo -h -o %T").strip() == "idle"


def test_jobs_share_a_gpu_through_shards_and_end_apart(guest: Guest, agent: Agent) -> None:
    idle = allocate(guest, "--gres=shard:1")
    training, batch = submit(guest, "sharded", options="--gres=shard:1")
    scrape = agent.await_series(HELD, slurm_job_id=batch, slurm_job_user="alice")
    held = {(sample.labels["slurm_job_id"], sample.labels["hw_id"]) for sample in scrape.select(HELD)}
    assert held == {(idle, FIRST_GPU), (batch, FIRST_GPU)}
    training.order("end")
    await_end(guest, batch)
    wait("only the idle job to be left", lambda: holders(agent) == {idle})
    assert guest.run(f"cat {FOLDER}/3") == f"{idle}\n"
    cancel(guest, idle)


def test_the_health_check_removes_a_job_whose_epilog_was_missed(guest: Guest, agent: Agent) -> None:
    missed, running = (allocate(guest, "--gres=gpu:1") for _ in range(2))
    wait("both jobs", lambda: holders(agent) == {missed, running})
    guest.run("echo 'exit 0' >>/etc/default/vramscope-slurm")
    cancel(guest, missed)
    assert holders(agent) == {missed, running}
    # Both are made old and past their time limit, so that Slurm is asked about both.
    guest.run(
        f"""sed -i '$d' /etc/default/vramscope-slurm
        cd {FOLDER}/vramscope
        sed -i 's/^end_time=.*/end_time=1/' {missed} {running}
        touch -d '10 minutes ago' {missed} {running} .asked
        SLURMD_NODENAME={NODE} vramscope-health-check"""
    )
    wait("the missed job to go", lambda: holders(agent) == {running})
    cancel(guest, running)
