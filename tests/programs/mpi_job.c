/* Four ranks with known traffic. The rank that the argument names dawdles in each round.
 * mpi_job.F90 does the same. */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static double out[1000], in[1000];
    int rank, counts[] = {1, 2, 3, 4}, offsets[] = {0, 1, 3, 6};
    MPI_Request request;
    MPI_Datatype triple;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 0; round < 5; round++) {
        if (rank == atoi(argv[1])) usleep(600000);
        MPI_Irecv(in, 1000, MPI_DOUBLE, (rank + 3) % 4, 0, MPI_COMM_WORLD, &request);
        MPI_Send(out, 100, MPI_DOUBLE, (rank + 1) % 4, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, in, 3, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Type_contiguous(3, MPI_DOUBLE, &triple);
    MPI_Type_commit(&triple);
    MPI_Bcast(out, 7, triple, 1, MPI_COMM_WORLD);
    MPI_Type_free(&triple);
    MPI_Ssend(out, 100, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    MPI_Alltoall(out, 2, MPI_DOUBLE, in, 2, MPI_DOUBLE, MPI_COMM_WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, counts, offsets, MPI_DOUBLE, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
