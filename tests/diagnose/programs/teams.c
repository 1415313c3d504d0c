/* OpenMP regions with a planted wait, and their mended twins: teams NAME faulty|mended ROUNDS.
 * Tests find the lines by their comments. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TWIN __attribute__((noinline)) static void

static int mended;
static volatile double sum;

static long nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* By the clock, as cores differ in speed. It outlasts a time slice, so a thread that is put off waits little more. */
static double work(long steps)
{
    long end = nanoseconds() + 600 * steps;
    while (nanoseconds() < end)
        ;
    return end;
}

TWIN uneven(void)
{
#pragma omp parallel num_threads(2) /* uneven */
    {
#pragma omp for schedule(static, mended ? 1 : 50) nowait
        for (int i = 0; i < 100; i++)
            sum = work(i < 50 ? 100 : 20000);
    }
}

TWIN locked(void)
{
#pragma omp parallel num_threads(2)
    for (int i = 0; i < 10; i++) {
        double own = mended ? work(50000) : 0;
#pragma omp critical /* holder */
        sum += mended ? own : work(50000);
#pragma omp critical /* brief */
        sum += 1;
    }
}

/* The threads spend their time at a barrier, and are busy with tasks there. */
TWIN tasks(void)
{
#pragma omp parallel num_threads(2) /* tasks */
#pragma omp single
    for (int i = 0; i < (mended ? 50 : 1); i++)
#pragma omp task
        sum = work(mended ? 20000 : 1000000);
}

int main(int count, char **words)
{
    mended = !strcmp(words[2], "mended");
    for (int rounds = atoi(words[3]); rounds--;)
        !strcmp(words[1], "uneven") ? uneven() : !strcmp(words[1], "locked") ? locked() : tasks();
}
