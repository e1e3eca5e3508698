! The same job as mpi_job.c, with `use mpi`, or with `use mpi_f08` if F08 is defined.
program job
  use iso_c_binding, only: c_int
#ifdef F08
  use mpi_f08
  implicit none
  type(MPI_Request) :: request
  type(MPI_Datatype) :: triple
#else
  use mpi
  implicit none
  integer :: request, triple
#endif
  interface
    subroutine usleep(microseconds) bind(c)
      import :: c_int
      integer(c_int), value :: microseconds
    end subroutine
  end interface
  double precision :: out(1000) = 0, in(1000) = 0
  integer :: rank, slow, round, error, counts(4) = [1, 2, 3, 4], offsets(4) = [0, 1, 3, 6]
  character(8) :: argument

  call get_command_argument(1, argument)
  read (argument, *) slow
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do round = 1, 5
    if (rank == slow) call usleep(600000)
    call MPI_Irecv(in, 1000, MPI_DOUBLE_PRECISION, mod(rank + 3, 4), 0, MPI_COMM_WORLD, request, error)
    call MPI_Send(out, 100, MPI_DOUBLE_PRECISION, mod(rank + 1, 4), 0, MPI_COMM_WORLD, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    in(1) = 1
    call MPI_Allreduce(MPI_IN_PLACE, in, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    if (error /= MPI_SUCCESS .or. nint(in(1)) /= 4) error stop 'the sum is wrong'
  end do
  call MPI_Type_contiguous(3, MPI_DOUBLE_PRECISION, triple, error)
  call MPI_Type_commit(triple, error)
  call MPI_Bcast(out, 7, triple, 1, MPI_COMM_WORLD, error)
  call MPI_Type_free(triple, error)
  call MPI_Ssend(out, 100, MPI_DOUBLE_PRECISION, MPI_PROC_NULL, 0, MPI_COMM_WORLD, error)
  call MPI_Alltoall(out, 2, MPI_DOUBLE_PRECISION, in, 2, MPI_DOUBLE_PRECISION, MPI_COMM_WORLD, error)
  call MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, counts, offsets, MPI_DOUBLE_PRECISION, &
                      MPI_COMM_WORLD, error)
#ifdef F08
  call MPI_Barrier(MPI_COMM_WORLD)
#else
  call MPI_Barrier(MPI_COMM_WORLD, error)
#endif
  call MPI_Finalize(error)
end program
