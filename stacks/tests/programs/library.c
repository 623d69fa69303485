__attribute__((noipa)) static void hidden(void (*callback)(void)) {
    callback();
    __asm__ volatile("" ::: "memory");
}

void library_call(void (*callback)(void)) {
    hidden(callback);
    __asm__ volatile("" ::: "memory");
}
