! Counts instructions, or CPU time where nothing can count those.
!
!     gfortran count.F90 $(pkg-config --cflags --libs vpapi) -o count && ./count
program count
  implicit none
#include "f90papi.h"
  character(32) :: event = 'PAPI_TOT_INS'
  integer :: set = PAPI_NULL, status = PAPI_VER_CURRENT, i
  integer(8) :: values(1)
  real(8), volatile :: total = 0

  call PAPIF_library_init(status)
  call PAPIF_create_eventset(set, status)
  call PAPIF_add_named_event(set, event, status)
  if (status /= PAPI_OK) then
    event = 'perf::TASK-CLOCK'
    call PAPIF_add_named_event(set, event, status)
  end if
  call PAPIF_start(set, status)
  do i = 1, 1000000
    total = total + i
  end do
  call PAPIF_stop(set, values, status)
  if (status /= PAPI_OK) error stop 'nothing was counted; try vpapi doctor'

  print '(a, ": ", i0)', trim(event), values(1)
end program
