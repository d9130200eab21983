#!/bin/sh
# Train under Slurm for longer than one time limit. From the folder that holds .venv:
#
#     sbatch examples/train.sbatch examples/resnet.py cifar10 --epochs 100 --replicas 32 --checkpoint-dir runs/cifar
#
# Two minutes before the limit, SIGUSR1 makes the ranks save. The job then joins the queue again, and resumes.
# The script must keep checkpoints, with `fit(checkpoint_dir=...)` or a Checkpointer.

#SBATCH --nodes=4 --ntasks-per-node=8 --cpus-per-task=4
#SBATCH --time=04:00:00 --signal=USR1@120
#SBATCH --requeue --open-mode=append

if [ $# -eq 0 ]; then
    echo "usage: sbatch [Slurm's options] train.sbatch SCRIPT [its arguments]" >&2
    exit 2
fi

# pmi2 is for the MPICH that pip installs. For Open MPI, export SLURM_MPI_TYPE=pmix.
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --kill-on-bad-exit \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:?Submit this script with sbatch.}" "${PYTHON:-.venv/bin/python}" -u "$@"
status=$?

# Ranks that the signal has stopped exit with 128 + its number. Any other failure would only happen again.
if [ "$status" -gt 128 ] && [ "$(kill -l "$status")" = USR1 ]; then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
