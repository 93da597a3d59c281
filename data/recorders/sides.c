/* Five ranks in two groups, {0, 1} and {2, 3, 4}, joined by an inter-communicator. */
#include <mpi.h>

static char out[512], in[512];

int main(int argc, char **argv) {
  int rank, local;
  MPI_Comm half, inter, merged, ring;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int side = rank >= 2, size = side ? 3 : 2, wraps = 1;
  MPI_Comm_split(MPI_COMM_WORLD, side, rank, &half);
  MPI_Comm_rank(half, &local);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, side ? 0 : 2, 7, &inter);
  MPI_Intercomm_merge(inter, side, &merged);
  /* This one has the same members as a side. */
  MPI_Cart_create(half, 1, &size, &wraps, 0, &ring);

  if (rank == 0) MPI_Send(out, 100, MPI_BYTE, 2, 0, inter);
  if (rank == 4) MPI_Recv(in, 100, MPI_BYTE, 0, 0, inter, MPI_STATUS_IGNORE);
  if (rank == 3) MPI_Send(out, 30, MPI_BYTE, 0, 0, inter);
  if (rank == 0) MPI_Recv(in, 30, MPI_BYTE, 1, 0, inter, MPI_STATUS_IGNORE);
  if (local == 0) MPI_Send(out, 7, MPI_BYTE, 1, 0, ring);
  if (local == 1) MPI_Recv(in, 7, MPI_BYTE, 0, 0, ring, MPI_STATUS_IGNORE);
  MPI_Bcast(out, 16, MPI_BYTE, side ? 1 : rank == 1 ? MPI_ROOT : MPI_PROC_NULL, inter);

  int counts[] = {8, 8, 8, 8, 8}, starts[] = {0, 8, 16, 24, 32}, ignored[5] = {0};
  MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, in, counts, starts, MPI_BYTE, MPI_COMM_WORLD);
  MPI_Alltoallv(MPI_IN_PLACE, ignored, ignored, MPI_BYTE, in, counts, starts, MPI_BYTE,
                MPI_COMM_WORLD);
  MPI_Finalize();
}
