#include "common/process.h"

#include <event2/event.h>
#include <fcntl.h>
#include <jansson.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/log.h"
#include "common/mem.h"

static void *allocate(size_t size)
{
    return mem_resize(NULL, size);
}

static void *crypto_allocate(size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return allocate(size);
}

static void *crypto_resize(void *block, size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return mem_resize(block, size);
}

static void crypto_free(void *block, const char *file, int line)
{
    (void)file, (void)line;
    mem_free(block);
}

void process_harden(void)
{
    /* Otherwise a socket could become descriptor 2 and receive log lines. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            log_fatal("cannot open /dev/null in place of descriptor %d", fd);
    }
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        log_fatal("cannot forbid core dumps");
    signal(SIGPIPE, SIG_IGN);

    if (!CRYPTO_set_mem_functions(crypto_allocate, crypto_resize, crypto_free))
        log_fatal("cannot have OpenSSL wipe its memory: it is already in use");
    event_set_mem_functions(allocate, mem_resize, mem_free);
    json_set_alloc_funcs(allocate, mem_free);
}

void process_allow_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}
