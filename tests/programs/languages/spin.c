void spin(long n) {
    for (volatile long left = n; left > 0; left--) {}
}
