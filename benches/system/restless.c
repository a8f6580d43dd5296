// Preloaded into a broker under Valgrind, so that it can start. Valgrind runs one thread at a time,
// and in 3.19 a thread that sleeps in io_uring_enter keeps its turn, so the main thread would wait
// for ever. Until the first client comes, such a sleep is a short ordinary one. Nothing changes after.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>

static long (*real_syscall)(long, ...);
static bool has_client;

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (!real_syscall) real_syscall = dlsym(RTLD_NEXT, "syscall");
    // The third argument is how many completions to wait for.
    if (number == SYS_io_uring_enter && !has_client && (unsigned)c > 0) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, 0);
        c = 0;
    }
    return real_syscall(number, a, b, c, d, e, f);
}

int getpeername(int socket, void *address, void *length) {
    has_client = true;
    return syscall(SYS_getpeername, socket, (long)address, (long)length, 0, 0, 0);
}
