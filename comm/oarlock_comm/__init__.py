"""Groups of ranks and their collectives, on plain NumPy buffers. Internal: use `oarlock.distributed`.

Importing this loads neither MPI nor Numba. `join_job` does, when the job has more than one rank.
"""
