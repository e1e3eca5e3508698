! Software-defined events for Fortran 2008. sde_lib.h explains them.
! Compile this file with your program, and link with -lsde:
!
!     use papi_sde_fortran_wrappers
!     integer(c_long_long), target, save :: iterations
!     type(c_ptr) :: library
!     call papif_sde_init('SOLVER', library)
!     call papif_sde_register_counter(library, 'ITERS', PAPI_SDE_RO, PAPI_SDE_long_long, c_loc(iterations))
!
! Where C stores a handle through a pointer, pass c_loc of a type(c_ptr).
module papi_sde_fortran_wrappers
  use, intrinsic :: iso_c_binding
  implicit none
#include "f90papi.h"

  integer, parameter :: PAPI_SDE_RO = 0, PAPI_SDE_RW = 1, PAPI_SDE_DELTA = 0, PAPI_SDE_INSTANT = 16
  integer, parameter :: PAPI_SDE_long_long = 0, PAPI_SDE_int = 1, PAPI_SDE_double = 2, PAPI_SDE_float = 3
  integer, parameter :: PAPI_SDE_SUM = 0, PAPI_SDE_MAX = 1, PAPI_SDE_MIN = 2

  ! What papi_sde_hook_list_events is given. The interface of the member NAME is NAME_t.
  type, bind(C) :: fptr_struct_t
    type(c_funptr) :: init, shutdown, register_counter, register_counter_cb, unregister_counter
    type(c_funptr) :: describe_counter, add_counter_to_group, create_counter, inc_counter, create_recorder
    type(c_funptr) :: create_counting_set, counting_set_insert, counting_set_remove, record
    type(c_funptr) :: reset_recorder, reset_counter, get_counter_handle
  end type

  abstract interface
    type(c_ptr) function init_t(lib_name) bind(C)
      import
      type(c_ptr), value :: lib_name
    end function
    type(c_ptr) function get_counter_handle_t(handle, event_name) bind(C)
      import
      type(c_ptr), value :: handle, event_name
    end function
    integer(c_int) function shutdown_t(handle) bind(C)
      import
      type(c_ptr), value :: handle
    end function
    integer(c_int) function register_counter_t(handle, event_name, cntr_mode, cntr_type, counter) bind(C)
      import
      type(c_ptr), value :: handle, event_name, counter
      integer(c_int), value :: cntr_mode, cntr_type
    end function
    integer(c_int) function register_counter_cb_t(handle, event_name, cntr_mode, cntr_type, c_func_ptr, param) bind(C)
      import
      type(c_ptr), value :: handle, event_name, param
      integer(c_int), value :: cntr_mode, cntr_type
      type(c_funptr), value :: c_func_ptr
    end function
    integer(c_int) function unregister_counter_t(handle, event_name) bind(C)
      import
      type(c_ptr), value :: handle, event_name
    end function
    integer(c_int) function describe_counter_t(handle, event_name, event_desc) bind(C)
      import
      type(c_ptr), value :: handle, event_name, event_desc
    end function
    integer(c_int) function add_counter_to_group_t(handle, event_name, group_name, flags) bind(C)
      import
      type(c_ptr), value :: handle, event_name, group_name
      integer(c_int), value :: flags
    end function
    integer(c_int) function create_counter_t(handle, event_name, cntr_type, counter_handle) bind(C)
      import
      type(c_ptr), value :: handle, event_name, counter_handle
      integer(c_int), value :: cntr_type
    end function
    integer(c_int) function inc_counter_t(counter_handle, increment) bind(C)
      import
      type(c_ptr), value :: counter_handle
      integer(c_long_long), value :: increment
    end function
    integer(c_int) function create_recorder_t(handle, event_name, typesize, cmpr_c_func_ptr, recorder_handle) bind(C)
      import
      type(c_ptr), value :: handle, event_name, recorder_handle
      integer(c_size_t), value :: typesize
      type(c_funptr), value :: cmpr_c_func_ptr
    end function
    integer(c_int) function record_t(recorder_handle, typesize, value_to_rec) bind(C)
      import
      type(c_ptr), value :: recorder_handle, value_to_rec
      integer(c_size_t), value :: typesize
    end function
    integer(c_int) function reset_recorder_t(recorder_handle) bind(C)
      import
      type(c_ptr), value :: recorder_handle
    end function
    integer(c_int) function reset_counter_t(counter_handle) bind(C)
      import
      type(c_ptr), value :: counter_handle
    end function
  end interface

  procedure(init_t), bind(C, name="papi_sde_init") :: c_init
  procedure(get_counter_handle_t), bind(C, name="papi_sde_get_counter_handle") :: c_get_counter_handle
  procedure(shutdown_t), bind(C, name="papi_sde_shutdown") :: c_shutdown
  procedure(register_counter_t), bind(C, name="papi_sde_register_counter") :: c_register_counter
  procedure(register_counter_cb_t), bind(C, name="papi_sde_register_counter_cb") :: c_register_counter_cb
  procedure(unregister_counter_t), bind(C, name="papi_sde_unregister_counter") :: c_unregister_counter
  procedure(describe_counter_t), bind(C, name="papi_sde_describe_counter") :: c_describe_counter
  procedure(add_counter_to_group_t), bind(C, name="papi_sde_add_counter_to_group") :: c_add_counter_to_group
  procedure(create_counter_t), bind(C, name="papi_sde_create_counter") :: c_create_counter
  procedure(inc_counter_t), bind(C, name="papi_sde_inc_counter") :: c_inc_counter
  procedure(create_recorder_t), bind(C, name="papi_sde_create_recorder") :: c_create_recorder
  procedure(record_t), bind(C, name="papi_sde_record") :: c_record
  procedure(reset_recorder_t), bind(C, name="papi_sde_reset_recorder") :: c_reset_recorder
  procedure(reset_counter_t), bind(C, name="papi_sde_reset_counter") :: c_reset_counter
  private :: report

contains

  ! A C string, for the functions of fptr_struct_t. It is never freed.
  type(c_ptr) function F_str_to_C(text)
    character(*), intent(in) :: text
    character(:, kind=c_char), pointer :: copy
    allocate (copy, source=trim(text)//c_null_char)
    F_str_to_C = c_loc(copy)
  end function

  subroutine report(status, error)
    integer(c_int), intent(in) :: status
    integer, intent(out), optional :: error
    if (present(error)) error = status
  end subroutine

  subroutine papif_sde_init(lib_name, handle, error)
    character(*), intent(in) :: lib_name
    type(c_ptr), intent(out) :: handle
    integer, intent(out), optional :: error
    character(len_trim(lib_name) + 1, c_char), target :: c_lib_name
    c_lib_name = trim(lib_name)//c_null_char
    handle = c_init(c_loc(c_lib_name))
    call report(merge(0, -1, c_associated(handle)), error)
  end subroutine

  subroutine papif_sde_get_counter_handle(handle, event_name, counter_handle, error)
    type(c_ptr), value :: handle
    character(*), intent(in) :: event_name
    type(c_ptr), intent(out) :: counter_handle
    integer, intent(out), optional :: error
    character(len_trim(event_name) + 1, c_char), target :: c_event_name
    c_event_name = trim(event_name)//c_null_char
    counter_handle = c_get_counter_handle(handle, c_loc(c_event_name))
    call report(merge(0, -1, c_associated(counter_handle)), error)
  end subroutine

  subroutine papif_sde_shutdown(handle, error)
    type(c_ptr), value :: handle
    integer, intent(out), optional :: error
    call report(c_shutdown(handle), error)
  end subroutine

  subroutine papif_sde_register_counter(handle, event_name, cntr_mode, cntr_type, counter, error)
    type(c_ptr), value :: handle, counter
    character(*), intent(in) :: event_name
    integer(c_int), value :: cntr_mode, cntr_type
    integer, intent(out), optional :: error
    character(len_trim(event_name) + 1, c_char), target :: c_event_name
    c_event_name = trim(event_name)//c_null_char
    call report(c_register_counter(handle, c_loc(c_event_name), cntr_mode, cntr_type, counter), error)
  end subroutine

  subroutine papif_sde_register_counter_cb(handle, event_name, cntr_mode, cntr_type, c_func_ptr, param, error)
    type(c_ptr), value :: handle, param
    character(*), intent(in) :: event_name
    integer(c_int), value :: cntr_mode, cntr_type
    type(c_funptr), value :: c_func_ptr
    integer, intent(out), optional :: error
    character(len_trim(event_name) + 1, c_char), target :: c_event_name
    c_event_name = trim(event_name)//c_null_char
    call report(c_register_counter_cb(handle, c_loc(c_event_name), cntr_mode, cntr_type, c_func_ptr, param), error)
  end subroutine

  subroutine papif_sde_unregister_counter(handle, event_name, error)
    type(c_ptr), value :: handle
    character(*), intent(in) :: event_name
    integer, intent(out), optional :: error
    character(len_trim(event_name) + 1, c_char), target :: c_event_name
    c_event_name = trim(event_name)//c_null_char
    call report(c_unregister_counter(handle, c_loc(c_event_name)), error)
  end subroutine

  subroutine papif_sde_describe_counter(handle, event_name, event_desc, error)
    type(c_ptr), value :: handle
    character(*), intent(in) :: event_name, event_desc
    integer, intent(out), optional :: error
    character(len_trim(event_name) + 1, c_char), target :: c_event_name
    character(len_trim(event_desc) + 1, c_char), target :: c_event_desc
    c_event_name = trim(event_name)//c_null_char
    c_event_desc = trim(event_desc)//c_null_char
    call report(c_describe_counter(handle, c_loc(c_event_name), c_loc(c_event_desc)), error)
  end subroutine

  subroutine papif_sde_add_counter_to_group(handle, event_name, group_name, flags, error)
    type(c_ptr), value :: handle
    character(*), intent(in) :: event_name, group_name
    integer(c_int), value :: flags
    integer, intent(out), optional :: error
    character(len_trim(event_name) + 1, c_char), target :: c_event_name
    character(len_trim(group_name) + 1, c_char), target :: c_group_name
    c_event_name = trim(event_name)//c_null_char
    c_group_name = trim(group_name)//c_null_char
    call report(c_add_counter_to_group(handle, c_loc(c_event_name), c_loc(c_group_name), flags), error)
  end subroutine

  subroutine papif_sde_create_counter(handle, event_name, cntr_type, counter_handle, error)
    type(c_ptr), value :: handle, counter_handle
    character(*), intent(in) :: event_name
    integer(c_int), value :: cntr_type
    integer, intent(out), optional :: error
    character(len_trim(event_name) + 1, c_char), target :: c_event_name
    c_event_name = trim(event_name)//c_null_char
    call report(c_create_counter(handle, c_loc(c_event_name), cntr_type, counter_handle), error)
  end subroutine

  subroutine papif_sde_inc_counter(counter_handle, increment, error)
    type(c_ptr), value :: counter_handle
    integer(c_long_long), value :: increment
    integer, intent(out), optional :: error
    call report(c_inc_counter(counter_handle, increment), error)
  end subroutine

  subroutine papif_sde_create_recorder(handle, event_name, typesize, cmpr_c_func_ptr, recorder_handle, error)
    type(c_ptr), value :: handle, recorder_handle
    character(*), intent(in) :: event_name
    integer(c_size_t), value :: typesize
    type(c_funptr), value :: cmpr_c_func_ptr
    integer, intent(out), optional :: error
    character(len_trim(event_name) + 1, c_char), target :: c_event_name
    c_event_name = trim(event_name)//c_null_char
    call report(c_create_recorder(handle, c_loc(c_event_name), typesize, cmpr_c_func_ptr, recorder_handle), error)
  end subroutine

  subroutine papif_sde_record(recorder_handle, typesize, value_to_rec, error)
    type(c_ptr), value :: recorder_handle, value_to_rec
    integer(c_size_t), value :: typesize
    integer, intent(out), optional :: error
    call report(c_record(recorder_handle, typesize, value_to_rec), error)
  end subroutine

  subroutine papif_sde_reset_recorder(recorder_handle, error)
    type(c_ptr), value :: recorder_handle
    integer, intent(out), optional :: error
    call report(c_reset_recorder(recorder_handle), error)
  end subroutine

  subroutine papif_sde_reset_counter(counter_handle, error)
    type(c_ptr), value :: counter_handle
    integer, intent(out), optional :: error
    call report(c_reset_counter(counter_handle), error)
  end subroutine
end module
