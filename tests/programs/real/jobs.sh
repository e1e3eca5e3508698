#!/bin/sh
# Prepares and runs Debian's programs on a machine of the lab.
# usage: jobs.sh prepare | JOB [WRAPPER]...
set -eu
job=$1
shift
cd "$(dirname "$0")"
# Threads and ranks that wait do not spin, so their counts do not depend on how long they wait.
export OMP_WAIT_POLICY=passive PYTHONHASHSEED=0
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_btl=self,vader OMPI_MCA_pml=ob1 OMPI_MCA_plm_rsh_agent=sh
case $job in
  prepare)
    seq 1 500000 > numbers
    awk 'BEGIN {
      srand(1); print 14, 300
      for (site = 0; site < 300; site++) base[site] = int(rand() * 4)
      for (taxon = 0; taxon < 14; taxon++) {
        printf "taxon%-5d", taxon
        for (site = 0; site < 300; site++) {
          if (rand() < 0.1) base[site] = int(rand() * 4)
          printf "%s", substr("ACGT", base[site] + 1, 1)
        }
        print ""
      }
    }' > alignment
    ;;
  ngspice) "$@" ngspice -b ring.cir ;;
  tree-ppuzzle)
    echo y | "$@" mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 \
      tree-ppuzzle -randseed1 alignment
    ;;
  pigz) "$@" pigz -p 4 -c numbers ;;
  python3) "$@" python3 words.py ;;
esac > /dev/null
