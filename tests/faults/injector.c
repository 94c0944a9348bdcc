/*
 * Linked into the programs of BUILD/faults/ only. It stands in for the C library's allocator and
 * clocks, so it serves every library too. A test injects a fault by writing to the file "injector"
 * in the programs' working directory, which is mapped before main and so before any confinement.
 * tests/e2e/harness/faults.py has the same layout.
 */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

/* AddressSanitizer allocates and reads the clock before it can check any access. */
#define EARLY __attribute__((no_sanitize("address", "undefined")))

#ifdef __SANITIZE_ADDRESS__
#define REAL(name) __asm__("__interceptor_" #name)
#else
#define REAL(name) __asm__("__libc_" #name)
#endif

void *real_malloc(size_t size) REAL(malloc);
void *real_calloc(size_t count, size_t size) REAL(calloc);
void *real_realloc(void *block, size_t size) REAL(realloc);

extern const char code_start[] __asm__("__executable_start"), code_end[] __asm__("etext");

struct allocator {
    int64_t count, fail_at;
};

struct program {
    struct allocator ours;      /* with the libraries that take our hooks */
    struct allocator libraries; /* what the others ask of malloc themselves */
    int64_t failures;
    int64_t seconds_suspended;
};

struct injector {
    int64_t seconds_stepped;
    struct program supervisor, broker, proxy;
};

static struct injector *injector;
static struct program *self;

__attribute__((constructor)) static void map_injector(void)
{
    int fd = open("injector", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return;
    void *mapped = mmap(NULL, sizeof *injector, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (mapped == MAP_FAILED)
        return;
    injector = mapped;
    self = strcmp(program_invocation_short_name, "postern-proxy") == 0    ? &injector->proxy
           : strcmp(program_invocation_short_name, "postern-broker") == 0 ? &injector->broker
                                                                          : &injector->supervisor;
}

EARLY static bool fails(const void *caller)
{
    if (!self)
        return false;
    bool is_ours =
        (uintptr_t)caller >= (uintptr_t)code_start && (uintptr_t)caller < (uintptr_t)code_end;
    struct allocator *allocator = is_ours ? &self->ours : &self->libraries;
    if (__atomic_add_fetch(&allocator->count, 1, __ATOMIC_SEQ_CST) != allocator->fail_at)
        return false;
    self->failures++;
    errno = ENOMEM;
    return true;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

EARLY void *malloc(size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : real_malloc(size);
}

EARLY void *calloc(size_t count, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : real_calloc(count, size);
}

EARLY void *realloc(void *block, size_t size)
{
    return size && fails(__builtin_return_address(0)) ? NULL : real_realloc(block, size);
}

EARLY int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (syscall(SYS_clock_gettime, clock, now) < 0)
        return -1;
    if (self && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += injector->seconds_stepped;
    if (self && clock == CLOCK_BOOTTIME)
        now->tv_sec += self->seconds_suspended;
    return 0;
}

EARLY int gettimeofday(struct timeval *now, void *zone)
{
    (void)zone;
    struct timespec exact;
    int result = clock_gettime(CLOCK_REALTIME, &exact);
    TIMESPEC_TO_TIMEVAL(now, &exact);
    return result;
}

EARLY time_t time(time_t *copy)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (copy)
        *copy = now.tv_sec;
    return now.tv_sec;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
