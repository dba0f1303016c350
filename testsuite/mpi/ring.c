/* Each rank passes its number to the next, and all add theirs up.
 * Given a path, the last then makes that file and aborts, while the others wait for ever. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int rank, size, previous, sum;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &previous, 1, MPI_INT,
		     MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	printf("%s: rank %d of %d follows %d, sum %d\n", getenv("SLURMD_NODENAME"), rank, size,
	       previous, sum);
	if (argc > 1 && rank == size - 1) {
		fclose(fopen(argv[1], "w"));
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
	if (argc > 1)
		pause();
	return MPI_Finalize();
}
