/* workers UNITS...: a thread for each argument, which does so many units of work between barriers, without end. */
#include <pthread.h>
#include <stdlib.h>

static pthread_barrier_t barrier;

static void *work(void *units) {
    for (volatile double x = 0;; pthread_barrier_wait(&barrier))
        for (long i = 0, steps = 2000000 * atol(units); i < steps; i++) x = x * 0.5 + 1;
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, argc - 1);
    for (int i = 2; i < argc; i++) pthread_create(&thread, NULL, work, argv[i]);
    work(argv[1]);
}
