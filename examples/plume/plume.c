/* A pollutant's concentration downwind of a road: a Gaussian plume, summed over the road by all MPI ranks.
 *
 *   mpicc -O2 -o plume plume.c -lm && mpirun -n 2 ./plume RATE SPREAD
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SENSORS = 6, SEGMENTS = 20000 };
static const double ROAD = 400, HEIGHT = 4, WIND = 3; /* m, m and m/s */

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 3) MPI_Abort(MPI_COMM_WORLD, 2);
    double rate = atof(argv[1]), spread = atof(argv[2]), part[SENSORS] = {0}, total[SENSORS];

    for (int sensor = 0; sensor < SENSORS; sensor++) {
        double distance = 25 << sensor, up = spread * distance, across = 2 * up, length = ROAD / SEGMENTS;
        for (int segment = rank; segment < SEGMENTS; segment += ranks) {
            double y = (segment + 0.5) * length - ROAD / 2;
            double decay = exp(-(pow(y / across, 2) + pow(HEIGHT / up, 2)) / 2);
            part[sensor] += rate * length * decay / (M_PI * WIND * across * up);
        }
    }
    MPI_Reduce(part, total, SENSORS, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);

    if (rank == 0) {
        printf("Computed on %d ranks\ndistance concentration\n", ranks);
        for (int sensor = 0; sensor < SENSORS; sensor++) printf("%d %.15e\n", 25 << sensor, total[sensor]);
    }
    return MPI_Finalize();
}
