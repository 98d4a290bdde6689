"""The places where runs are made: this machine, Slurm, or a Dask cluster."""
