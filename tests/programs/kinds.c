/* Spends its time in one kind of code.
 * usage: kinds stream|vectors|barrier */
#include <omp.h>
#include <stdio.h>
#include <string.h>

enum { LARGE = 8 << 20 };
static double a[LARGE], b[LARGE], c[LARGE];
typedef double pair __attribute__((vector_size(16)));

/* STREAM's triad. */
__attribute__((noinline)) static void triad(void) {
    for (int i = 0; i < LARGE; i++) a[i] = b[i] + 3 * c[i];
}

__attribute__((noinline)) static double multiply(pair x) {
    pair p = x, q = x + 1, r = x + 2, s = x + 3;
    for (long i = 0; i < 200000000; i++) p = p * x + x, q = q * x + x, r = r * x + x, s = s * x + x;
    x = p + q + r + s;
    return x[0] + x[1];
}

/* One of two threads has all the work. */
__attribute__((noinline)) static double uneven(void) {
    double sum = 0;
#pragma omp parallel num_threads(2) reduction(+ : sum)
    for (int round = 0; round < 30; round++) {
        if (omp_get_thread_num() == 0)
            for (unsigned long i = 0, x = round; i < 20000000; i++) sum += (x = x * 69069 + 1) & 1;
#pragma omp barrier
    }
    return sum;
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "stream")) {
        for (int i = 0; i < LARGE; i++) b[i] = c[i] = argc;
        for (int round = 0; round < 150; round++) triad(), b[round] = a[round];
        printf("%g\n", a[7]);
    }
    if (!strcmp(argv[1], "vectors")) printf("%g\n", multiply((pair){0.5 / argc, 0.25 / argc}));
    if (!strcmp(argv[1], "barrier")) printf("%g\n", uneven());
}
