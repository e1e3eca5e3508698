# shellcheck shell=bash disable=SC2016 # The commands are expanded when they run.
# Each situation has a name, its right answer, the baseline's command, and the slower one.

situation 'GROMACS with 32 threads' too_many_threads 'gromacs 2' 'gromacs 32'
situation 'GROMACS with one thread' fewer_threads 'gromacs 2' 'gromacs 1'
situation 'GROMACS spinning on one core' binding \
  'OMP_WAIT_POLICY=active OMP_PLACES={0},{1} gromacs 2 10' 'OMP_WAIT_POLICY=active OMP_PLACES={0},{0} gromacs 2 10'
situation 'LAMMPS with two ranks on one core' binding 'ranks 0,1' 'ranks 0'
situation 'LAMMPS with those and the MPI profile' binding \
  'ranks 0,1 LD_PRELOAD=$PWD/libvpapi-mpi.so' 'ranks 0 LD_PRELOAD=$PWD/libvpapi-mpi.so'
situation 'LAMMPS with more steps' user_time 'lammps 40' 'lammps 64'
situation 'pigz with a third more input' user_time 'measure pigz -c data' 'measure pigz -c more-data'
situation 'pigz with one thread' fewer_threads 'measure pigz -c data' 'measure pigz -p 1 -c data'
situation 'pigz on one CPU' 'fewer_cpus|binding' 'measure pigz -p 2 -c data' 'measure taskset -c 0 pigz -p 2 -c data'
situation 'pigz under a quota' cpu_quota 'measure pigz -c data' 'quota 40; measure pigz -c data'
situation 'gzip beside another' other_processes \
  'measure taskset -c 0 gzip -c data' 'beside taskset -c 0 md5sum /dev/zero; measure taskset -c 0 gzip -c data'
situation 'pigz with more input and a quota' 'cpu_quota,user_time|user_time,cpu_quota' \
  'measure pigz -c data' 'quota 55; measure pigz -c data data'
situation 'NumPy with one BLAS thread' fewer_threads products 'OPENBLAS_NUM_THREADS=1 products'
situation 'NumPy under a memory limit, with swap' memory_limit 'sweeps 2' 'add_swap; memory_limit 150M; sweeps 2'
situation 'NumPy without huge pages' huge_pages 'arrays 8' 'NUMPY_MADVISE_HUGEPAGE=0 arrays 8'
situation 'NumPy with more sweeps in huge pages' user_time 'sweeps 40' 'sweeps 200'
situation 'sqlite with fsync' disk 'transactions off' 'transactions full'
situation 'Python with a cold cache' disk 'checksums none' 'checksums files'
situation 'dd with direct reads' disk 'measure dd if=data bs=4k' 'measure dd if=data bs=4k iflag=direct'
situation 'curl with a slow peer' network 'requests 10' 'requests 30'
situation 'make with one job' fewer_threads 'build 2' 'build 1'
situation 'make beside two other processes' other_processes \
  'build 2' 'beside xz -T 2 -0 -c /dev/urandom; build 2'
situation 'xz with one thread' fewer_threads \
  'measure xz -0 -T 2 -c short-data' 'measure xz -0 -T 1 -c short-data'
situation 'zstd at a higher level' user_time 'measure zstd -3 -c numbers' 'measure zstd -9 -c numbers'
situation 'make under a quota' cpu_quota 'build 2' 'quota 50; build 2'
situation 'make with more optimisation' user_time 'build 2 -O0' 'build 2 -O2'
situation 'md5sum behind a slow producer' pipe \
  'repeats=1 measure md5sum <(cat data)' 'repeats=1 measure md5sum <(gzip -c data)'
situation 'LAMMPS with four ranks on two CPUs' too_many_threads 'ranks 0,1' 'count=4 ranks 0,1'
situation 'NumPy with a BLAS without AVX' user_time products 'OPENBLAS_CORETYPE=Nehalem products'
situation 'dd with synchronous writes' disk \
  'measure dd if=data of=copy bs=16k' 'measure dd if=data of=copy bs=16k oflag=dsync'
situation 'sort under a memory limit, with swap' memory_limit \
  'measure sort -S 400M short-numbers' 'add_swap; memory_limit 100M; measure sort -S 400M short-numbers'
situation 'pigz with one thread and more input' 'fewer_threads,user_time|user_time,fewer_threads' \
  'measure pigz -c data' 'measure pigz -p 1 -c data data'
