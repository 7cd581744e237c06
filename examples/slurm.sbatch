#!/usr/bin/env bash
# One task for each GPU, in a job that requeues itself until the run is finished:
#
#     sbatch examples/slurm.sbatch asr /shared/corpus --out /shared/run --preset base
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

# Five minutes before the time limit, Slurm signals this shell alone. srun passes USR1 on to every
# task. It runs in the background because bash handles no signal during a foreground command.
# Some releases of Slurm do not hand --cpus-per-task on to srun.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" trainloom train "$@" &
step=$!
trap 'interrupted=1; warned=1; kill -USR1 "$step"' USR1

interrupted=1 warned=0
while ((interrupted)); do  # a signal ends `wait` early
    interrupted=0
    wait "$step"
    status=$?
done

# 75 means stopped and saved. Without the warning it was scancel or preemption, which Slurm handles.
if ((warned && status == 75)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
