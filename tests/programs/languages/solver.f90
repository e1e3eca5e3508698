module solver
  use iso_c_binding
contains
  subroutine relax(n)
    integer(c_long), intent(in) :: n
    integer(c_long), volatile :: left
    left = n
    do while (left > 0)
      left = left - 1
    end do
  end subroutine

  subroutine in_fortran(n) bind(c)
    integer(c_long), value :: n
    call relax(n)
  end subroutine
end module
