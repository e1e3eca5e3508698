# find_package(vpapi) gives the target vpapi::papi, for C, C++ and Fortran.
get_filename_component(vpapi_PAPI_ROOT "${CMAKE_CURRENT_LIST_DIR}/../../vpapi" REALPATH)

if(NOT TARGET vpapi::papi)
  add_library(vpapi::papi SHARED IMPORTED)
  set_target_properties(vpapi::papi PROPERTIES
    IMPORTED_LOCATION "${vpapi_PAPI_ROOT}/lib/libpapi.so.7.0"
    IMPORTED_SONAME libpapi.so.7.0
    # As a system folder, it would come after any other PAPI's, and Fortran would not search it.
    IMPORTED_NO_SYSTEM ON
    INTERFACE_INCLUDE_DIRECTORIES "${vpapi_PAPI_ROOT}/include")
endif()
