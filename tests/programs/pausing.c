/* A busy process for the amd64 lab that hands the emulator's turn on, as the loops of tiny_vmm.c do. */
int main(void) {
    for (;;) {
        unsigned long turns = 7500;
        __asm__ volatile("1: dec %0; jnz 1b; pause" : "+r"(turns) : : "cc");
    }
}
