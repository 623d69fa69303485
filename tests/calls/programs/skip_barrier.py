"""The same calls as `hangs skip-barrier`."""

import signal
from array import array

from mpi4py import MPI

signal.alarm(300)
world, value = MPI.COMM_WORLD, array("i", [0])
world.Allreduce(MPI.IN_PLACE, value)
if world.rank == 0:
    world.Barrier()
else:
    world.Recv(value, source=0, tag=7)
