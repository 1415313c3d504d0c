/* Jacobi sweeps on a ROWS x COLUMNS grid of ranks, whose tiles are dealt out in an order that SEED shuffles. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 64, SWEEPS = 20, MOST_RANKS = 1024 };
static double tile[SIDE + 2][SIDE + 2], next[SIDE + 2][SIDE + 2];

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rows = atoi(argv[1]), columns = atoi(argv[2]), rank, owner[MOST_RANKS], own = 0;
    unsigned seed = atoi(argv[3]);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < rows * columns; i++) {
        int j = rand_r(&seed) % (i + 1);
        owner[i] = i == j ? i : owner[j];
        owner[j] = i;
    }
    while (owner[own] != rank) own++;
    int up = own >= columns ? owner[own - columns] : MPI_PROC_NULL;
    int down = own / columns < rows - 1 ? owner[own + columns] : MPI_PROC_NULL;
    int left = own % columns ? owner[own - 1] : MPI_PROC_NULL;
    int right = own % columns < columns - 1 ? owner[own + 1] : MPI_PROC_NULL;
    MPI_Datatype column;
    MPI_Type_vector(SIDE, 1, SIDE + 2, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);

    tile[1][1] = rank;
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
#define SHIFT(from, into, count, type, to, source) \
    MPI_Sendrecv(&from, count, type, to, 0, &into, count, type, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
        SHIFT(tile[1][1], tile[SIDE + 1][1], SIDE, MPI_DOUBLE, up, down);
        SHIFT(tile[SIDE][1], tile[0][1], SIDE, MPI_DOUBLE, down, up);
        SHIFT(tile[1][1], tile[1][SIDE + 1], 1, column, left, right);
        SHIFT(tile[1][SIDE], tile[1][0], 1, column, right, left);
        for (int i = 1; i <= SIDE; i++)
            for (int j = 1; j <= SIDE; j++)
                next[i][j] = (tile[i - 1][j] + tile[i + 1][j] + tile[i][j - 1] + tile[i][j + 1]) / 4;
        memcpy(tile, next, sizeof tile);
    }
    MPI_Allreduce(MPI_IN_PLACE, &tile[1][1], 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return MPI_Finalize();
}
