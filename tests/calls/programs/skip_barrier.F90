! The same calls as `hangs skip-barrier`, through the binding that MODULE names, or else mpif.h.
program skip_barrier
#ifdef MODULE
  use MODULE
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: rank, value, error

  call alarm(300, 0)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Allreduce(rank, value, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (rank == 0) then
    call MPI_Barrier(MPI_COMM_WORLD, error)
  else
    call MPI_Recv(value, 1, MPI_INTEGER, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  end if
end program
