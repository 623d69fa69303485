"""JAX's collectives, which the shim does not hook: psum.py lock|none, with RANK and WORLD_SIZE.

Its messages are too small to count as progress, and rank 1 naps before each. It
locks up only after the first dump has found nothing.
"""

import os
import sys
import threading
import time

import jax

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
jax.distributed.initialize("127.0.0.1:29500", ranks, rank)
total = jax.pmap(lambda part: jax.lax.psum(part, "ranks"), axis_name="ranks")
for step in range(14):
    if rank == 1:
        if step == 8 and sys.argv[1] == "lock":
            threading.Event().wait()  # lock
        time.sleep(1)
    total(jax.numpy.ones([1])).block_until_ready()
