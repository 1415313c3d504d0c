/* Small kernels that use memory in different ways: kernels NAME SIZE ROUNDS. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KERNEL __attribute__((noinline)) double

/* Through three arrays of SIZE numbers, with no reuse. */
KERNEL triad(long size, int rounds) {
    double *restrict a = malloc(8 * size), *restrict b = malloc(8 * size), *restrict c = malloc(8 * size);
    for (long i = 0; i < size; i++) a[i] = b[i] = c[i] = 1;
    for (int round = 0; round < rounds; round++) {
        for (long i = 0; i < size; i++) a[i] = b[i] + round * c[i];
        __asm__ volatile("" : : "r"(a), "r"(b), "r"(c) : "memory");
    }
    return a[size / 2];
}

/* Counts keys in a table of SIZE slots. Low keys are the most common. */
KERNEL histogram(long size, int rounds) {
    long *table = calloc(size, 8);
    unsigned long state = 1;
    for (int round = 0; round < rounds; round++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        table[(state >> 40) % size >> (state >> 36 & 3)]++;
    }
    return table[0];
}

/* A matrix of SIZE x SIZE, column by column. */
KERNEL columns(long size, int rounds) {
    volatile double *matrix = calloc(size * size, 8), sum;
    double total = 0;
    for (int round = 0; round < rounds; round++)
        for (long j = 0; j < size; j++)
            for (long i = 0; i < size; i++) total += matrix[i * size + j];
    return sum = total;
}

/* Arithmetic on SIZE numbers, which fit in any cache. */
KERNEL polynomial(long size, int rounds) {
    double *x = calloc(size, 8);
    for (int round = 0; round < rounds; round++)
        for (long i = 0; i < size; i++) x[i] = 1 / (2 + x[i] * (1 + x[i] / (3 + x[i])));
    return x[0];
}

int main(int argc, char **argv) {
#define RUN(kernel) \
    if (argc == 4 && !strcmp(argv[1], #kernel)) return printf("%g\n", kernel(atol(argv[2]), atoi(argv[3]))) < 0
    RUN(triad);
    RUN(histogram);
    RUN(columns);
    RUN(polynomial);
    return 2;
}
