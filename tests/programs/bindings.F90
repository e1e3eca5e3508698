! Uses the calls whose arguments differ from C's, and prints what they give.
program bindings
  implicit none
#include HEADER
  integer :: status, set, code, domain, count, flags
  character(len=40) :: name
  character(len=8) :: symbol, long, short, note

  status = PAPI_VER_CURRENT
  call PAPIF_library_init(status)
  print '(L1)', status == PAPI_VER_CURRENT

  name = 'papi_tot_ins'
  call PAPIF_event_name_to_code(name, code, status)
  print '(L1)', status == PAPI_OK .and. code == PAPI_TOT_INS
  name = repeat('x', 40)
  call PAPIF_event_code_to_name(PAPI_L1_DCM, name, status)
  print '(A, 1X, I0)', trim(name), len_trim(name)
  call PAPIF_get_event_info(PAPI_TOT_CYC, symbol, long, short, count, note, flags, status)
  print '(A, 1X, I0)', symbol, status

  set = PAPI_NULL
  call PAPIF_create_eventset(set, status)
  call PAPIF_add_named_event(set, 'no such event', status)
  print '(L1)', status == PAPI_ENOEVNT
  call PAPIF_get_domain(set, domain, PAPI_DEFDOM, status)
  print '(L1)', domain == PAPI_DOM_USER
  call PAPIF_shutdown()
end program
