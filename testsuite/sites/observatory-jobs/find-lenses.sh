#!/bin/bash
#SBATCH --account=survey --qos=transient
#SBATCH --gres=gpu:2 --time=6:00:00

srun classify tiles/
