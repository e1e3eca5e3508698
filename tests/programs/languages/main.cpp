// A position-independent program that spends its time here, and in shared libraries in Fortran,
// Rust and C.
#include <cstdlib>

extern "C" void spin(long n), in_fortran(long n), in_rust(long n);

namespace shapes {
template <typename T> struct Circle {
    __attribute__((noipa)) void area(T n) {
        for (volatile T left = n; left > 0; left = left - 1) {}
    }
};
}

int main(int, char **argv) {
    long n = std::atol(argv[1]);
    shapes::Circle<long>().area(4 * n);
    in_fortran(3 * n);
    in_rust(2 * n);
    spin(n);
}
