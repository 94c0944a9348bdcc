#include "common/secure_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"

#define UNIT ((size_t)32)
/* Small, because some containers may lock only 64 KiB. */
#define REGION_SIZE_LEAST (16 * KIB)
#define BLOCK_SIZE_MAX (256 * MIB)

/* One mapping. Free units hold zeros. */
struct region {
    struct region *next;
    char *bytes;
    size_t units, used;
    uint32_t lengths[]; /* in units, of the block that starts at each unit; else 0 */
};

static struct region *regions;

static size_t divide_up(size_t size, size_t step)
{
    return (size + step - 1) / step;
}

/*
 * Newer kernels count a hidden page against the limit only when it is first touched, and refuse
 * with SIGBUS. So a system call touches each page first: it gets an error instead.
 */
static bool populate(char *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += (size_t)getpagesize()) {
        REQUIRE(syscall(SYS_getrandom, bytes + at, 1, 0) == 1);
        bytes[at] = 0;
    }
    return true;
}

static int open_hidden(void)
{
#ifdef SYS_memfd_secret
    return (int)syscall(SYS_memfd_secret, O_CLOEXEC);
#else
    return -1;
#endif
}

/* NULL if the kernel lacks memfd_secret, a filter forbids it, or the limit is reached. */
static void *map_hidden(size_t size)
{
    AUTO_FD int fd = open_hidden();
    if (fd < 0 || ftruncate(fd, (off_t)size) < 0)
        return NULL;
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    if (populate(bytes, size))
        return bytes;
    munmap(bytes, size);
    return NULL;
}

static void *map_locked(size_t size)
{
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    /* Not mlock(), which the sanitizers replace with a function that does nothing. */
    if (syscall(SYS_mlock, bytes, size) == 0)
        return bytes;
    munmap(bytes, size);
    return NULL;
}

static struct region *add_region(size_t least, struct error *err)
{
    size_t page = (size_t)getpagesize();
    size_t size = divide_up(MAX(least, REGION_SIZE_LEAST), page) * page;
    char *bytes = map_hidden(size);
    if (!bytes)
        bytes = map_locked(size);
    if (!bytes) {
        error_format(err,
                     "cannot lock %zu KiB more memory for secrets (%s); raise the limit with "
                     "`ulimit -l`, systemd's LimitMEMLOCK or docker's --ulimit memlock",
                     size / KIB, strerror(errno));
        return NULL;
    }
    /* A child of fork would share hidden pages with us, and would not inherit the lock. */
    if (madvise(bytes, size, MADV_DONTFORK) < 0 || madvise(bytes, size, MADV_DONTDUMP) < 0) {
        error_format_errno(err, "cannot keep secrets out of child processes and core dumps");
        munmap(bytes, size);
        return NULL;
    }
    struct region *region = mem_alloc(sizeof *region + size / UNIT * sizeof region->lengths[0]);
    region->next = regions;
    region->bytes = bytes;
    region->units = size / UNIT;
    regions = region;
    return region;
}

/* Takes the first gap that is long enough. */
static void *take_units(struct region *region, size_t count)
{
    if (region->units - region->used < count)
        return NULL;
    for (size_t gap = 0, at = 0; at < region->units;) {
        if (region->lengths[at]) {
            at += region->lengths[at];
            gap = at;
        } else if (++at - gap == count) {
            region->lengths[gap] = (uint32_t)count;
            region->used += count;
            return region->bytes + gap * UNIT;
        }
    }
    return NULL;
}

void *secure_alloc(size_t size, struct error *err)
{
    if (size > BLOCK_SIZE_MAX) {
        error_format(err, "a secret of %zu bytes is over the limit of %zu", size, BLOCK_SIZE_MAX);
        return NULL;
    }
    size_t count = divide_up(MAX(size, 1), UNIT);
    for (struct region *region = regions; region; region = region->next) {
        void *block = take_units(region, count);
        if (block)
            return block;
    }
    struct region *region = add_region(size, err);
    return region ? take_units(region, count) : NULL;
}

void secure_free(void *block)
{
    if (!block)
        return;
    for (struct region **link = &regions; *link; link = &(*link)->next) {
        struct region *region = *link;
        size_t at = ((uintptr_t)block - (uintptr_t)region->bytes) / UNIT;
        if (at >= region->units || !region->lengths[at])
            continue;
        explicit_bzero(region->bytes + at * UNIT, region->lengths[at] * UNIT);
        region->used -= region->lengths[at];
        region->lengths[at] = 0;
        if (region->used == 0) {
            *link = region->next;
            munmap(region->bytes, region->units * UNIT);
            mem_free(region);
        }
        return;
    }
    log_fatal("a block of secure memory is freed twice, or did not come from secure_alloc");
}

void secure_free_at(void *address_of_pointer)
{
    secure_free(*(void **)address_of_pointer);
}

bool secure_take_environment(struct error *err)
{
    size_t total = 0;
    for (char **entry = environ; entry && *entry; entry++)
        total += strlen(*entry) + 1;
    char *next = secure_alloc(total, err);
    TRY(next);

    for (char **entry = environ; entry && *entry; entry++) {
        size_t size = strlen(*entry) + 1;
        memcpy(next, *entry, size);
        explicit_bzero(*entry, size);
        *entry = next;
        next += size;
    }
    return true;
}
