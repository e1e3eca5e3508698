/* An MPI program that knows nothing of vpapi. Its last rank is slow.
 *
 *     mpicc ring.c -o ring && vpapi-mpi-build
 *     mpirun -n 4 env LD_PRELOAD=$PWD/libvpapi-mpi.so ./ring
 *
 * On fewer than four cores, Open MPI also needs --oversubscribe.
 */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static double out[1000], in[1000];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < 10; step++) {
        usleep(rank == size - 1 ? 100000 : 20000);
        MPI_Sendrecv(out, 1000, MPI_DOUBLE, (rank + 1) % size, 0, in, 1000, MPI_DOUBLE,
                     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(in, out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
