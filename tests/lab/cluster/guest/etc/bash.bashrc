# shellcheck shell=bash
# The environment of every daemon and login: bash reads this for commands that come over ssh too.

# dropbear's own PATH lacks /usr/local/bin.
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# PMIx 4.2.2 mistakes a job's fences for local ones and lets each node pass alone. A rank of Open MPI then
# leaves MPI_Finalize early, and its peers hang there. This cures it under mpirun, but not under srun.
export PMIX_MCA_pmix_server_fence_localonly_opt=0
