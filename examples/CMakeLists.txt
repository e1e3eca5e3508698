# cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/count
cmake_minimum_required(VERSION 3.10)
project(count C)

find_package(vpapi 0.1 REQUIRED)
add_executable(count count.c)
target_link_libraries(count vpapi::papi)
