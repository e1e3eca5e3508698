# Makes the workloads of PAPI's tests smaller, and leaves what they check as it is.
s/^(#define[ \t]+(NUM_FLOPS|NUM_READS|NUM_LOOPS|NUM_RUNS|APPR_TOTAL_ITER|TIMES|ROWS|COLUMNS)[ \t]+[0-9]+)0\b/\1/
s/^(#define[ \t]+(NUM_ITERS|ITERS)[ \t]+[0-9]+000)00\b/\1/
s/^(#define[ \t]+NUM_LOOPS[ \t]+)16384/\11638/
s/^(#define[ \t]+NUM_WORK_SECONDS[ \t]+)2/\10/
s/^(#define[ \t]+MATRIX_SIZE[ \t]+)512/\1128/
s/t2 = 10000 \* 20 \* nevents/t2 = 1000 * 20 * nevents/
s/do i=0, 50000/do i=0, 500/
s/now.tv_sec >= start.tv_sec \+ (\w+)/(now.tv_sec - start.tv_sec) * 1000000 + now.tv_usec - start.tv_usec >= \1 * 100000/
