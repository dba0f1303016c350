#!/bin/bash
#SBATCH --array=1-24 --cpus-per-task=4 --licenses=photometry

flatten "night/$SLURM_ARRAY_TASK_ID"
