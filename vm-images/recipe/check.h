/* The result of a system call that must succeed. */
#include <err.h>

#define CHECK(call) ({ long r_ = (long)(call); if (r_ == -1) err(1, "%s", #call); r_; })
