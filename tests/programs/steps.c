/* Ranks that do the same work, and wait for each other after each step. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int step = 0; step < 10; step++) {
        double sum = 0;
        for (volatile long left = atol(argv[1]); left > 0; left--) continue;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
