/* A busy neighbour. Its loop is the one that the emulator runs quickest (emulator/countdown.c.inc). */
int main(void) {
    unsigned long turns = -1;
#if defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#else
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#endif
}
