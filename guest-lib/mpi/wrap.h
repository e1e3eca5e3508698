/* Turns a list of up to twelve (type, name) pairs into parameters or arguments. */
#ifndef VPAPI_MPI_WRAP_H
#define VPAPI_MPI_WRAP_H

#define EXPORT __attribute__((visibility("default")))

#define CALLER __builtin_return_address(0)

#define TYPED(type, name) type name
#define BY_REFERENCE(type, name) void *name
#define NAMED(type, name) name

#define EACH(f, ...) THIRTEENTH(__VA_ARGS__, E12, E11, E10, E9, E8, E7, E6, E5, E4, E3, E2, E1, )(f, __VA_ARGS__)
#define THIRTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, chosen, ...) chosen
#define E1(f, pair) f pair
#define E2(f, pair, ...) f pair, E1(f, __VA_ARGS__)
#define E3(f, pair, ...) f pair, E2(f, __VA_ARGS__)
#define E4(f, pair, ...) f pair, E3(f, __VA_ARGS__)
#define E5(f, pair, ...) f pair, E4(f, __VA_ARGS__)
#define E6(f, pair, ...) f pair, E5(f, __VA_ARGS__)
#define E7(f, pair, ...) f pair, E6(f, __VA_ARGS__)
#define E8(f, pair, ...) f pair, E7(f, __VA_ARGS__)
#define E9(f, pair, ...) f pair, E8(f, __VA_ARGS__)
#define E10(f, pair, ...) f pair, E9(f, __VA_ARGS__)
#define E11(f, pair, ...) f pair, E10(f, __VA_ARGS__)
#define E12(f, pair, ...) f pair, E11(f, __VA_ARGS__)

#endif
