"""Collective operations, by MPI on CPUs and by NCCL or RCCL on GPUs."""
