#include "sandbox/init/writes.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"

/* Only the calls since the launcher last read its events can collide. */
#define NAME_BITS 18
/* With 100,000 hard links in a run, 1 file in 670 is wrongly taken to have one. */
#define ALIAS_BITS 26
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

struct writes {
    _Atomic uint64_t finished, freezes, freezes_at_begin;
    _Atomic uint64_t names[1 << NAME_BITS];
    _Atomic uint8_t aliases[(1 << ALIAS_BITS) / 8];
    _Atomic uint8_t targets[(1 << NAME_BITS) / 8];
};

struct writes *writes_map(int fd, struct error *err)
{
    void *memory = mmap(NULL, sizeof(struct writes), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    /* No child gets it, and so not the command before its exec. */
    if (memory != MAP_FAILED && madvise(memory, sizeof(struct writes), MADV_DONTFORK) == 0)
        return memory;
    error_format_errno(err, "cannot map the table of the agent's writes");
    return NULL;
}

struct writes *writes_new(int *fd, struct error *err)
{
    struct rlimit limit;
    /* Past the limit, SIGXFSZ would end the run without a word. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof(struct writes)) {
        error_format(err,
                     "cannot make the table of the agent's writes; raise `ulimit -f` to 11 MiB");
        return NULL;
    }
    if ((*fd = file_in_memory(SPAN(""), err)) < 0)
        return NULL;
    if (ftruncate(*fd, sizeof(struct writes)) == 0)
        return writes_map(*fd, err);
    error_format_errno(err, "cannot make the table of the agent's writes");
    return NULL;
}

void writes_free(struct writes *writes)
{
    if (writes)
        munmap(writes, sizeof *writes);
}

/* The upper bits of the result depend on all of both. */
static uint64_t mix(uint64_t hash, uint64_t value)
{
    return ((hash >> 32 | hash << 32) ^ value) * GOLDEN_RATIO;
}

uint64_t writes_directory(int fd)
{
    struct stat status;
    return fstat(fd, &status) < 0 ? 0 : mix(mix(0, status.st_dev), status.st_ino);
}

struct writes_file writes_file(int directory, const char *name)
{
    struct statx file = {0};
    if (statx(directory, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH,
              STATX_TYPE | STATX_INO | STATX_NLINK | STATX_BTIME, &file) < 0 ||
        S_ISDIR(file.stx_mode))
        return (struct writes_file){0};
    /* An inode's number is soon used again. */
    uint64_t key = mix(mix(0, file.stx_ino), (uint64_t)file.stx_btime.tv_sec);
    return (struct writes_file){mix(key, file.stx_btime.tv_nsec), file.stx_btime.tv_sec,
                                file.stx_nlink};
}

/* A file system may ignore case, and then an event need not spell a name as the call did. */
static size_t slot_of(enum writes_use use, uint64_t directory, const char *name)
{
    uint64_t hash = mix(directory, use);
    for (; *name; name++)
        hash = mix(hash, (unsigned char)*name | ('a' - 'A'));
    return (size_t)(hash >> (64 - NAME_BITS));
}

/* Stands for all the names of a directory. No file has it. */
#define OTHER_SPELLING "/"

/* Such a file system also folds U+212A to "k", or has short names such as MCP~1.JSO. */
static bool may_be_other_spelling(const char *name)
{
    for (; *name; name++) {
        if ((unsigned char)*name >= '~')
            return true;
    }
    return false;
}

void writes_begin(struct writes *writes)
{
    writes->freezes_at_begin = writes->freezes;
}

void writes_mark(struct writes *writes, enum writes_use use, uint64_t directory, const char *name)
{
    const uint64_t number = writes->finished + 1;
    writes->names[slot_of(use, directory, name)] = number;
    writes->names[slot_of(use, directory, WRITES_ANY)] = number;
    if (may_be_other_spelling(name))
        writes->names[slot_of(use, directory, OTHER_SPELLING)] = number;
}

bool writes_was_frozen(const struct writes *writes)
{
    return writes->freezes != writes->freezes_at_begin;
}

void writes_end(struct writes *writes)
{
    writes->finished++;
}

void writes_record_freeze(struct writes *writes)
{
    writes->freezes++;
}

uint64_t writes_finished(const struct writes *writes)
{
    return writes->finished;
}

bool writes_has(const struct writes *writes, enum writes_use use, uint64_t directory,
                const char *name, uint64_t since)
{
    return writes->names[slot_of(use, directory, name)] > since ||
           writes->names[slot_of(use, directory, OTHER_SPELLING)] > since;
}

void writes_mark_alias(struct writes *writes, struct writes_file file)
{
    const uint64_t bit = file.key >> (64 - ALIAS_BITS);
    writes->aliases[bit / 8] |= (uint8_t)(1U << bit % 8);
}

bool writes_has_alias(const struct writes *writes, struct writes_file file)
{
    const uint64_t bit = file.key >> (64 - ALIAS_BITS);
    return file.key && (writes->aliases[bit / 8] & 1U << bit % 8);
}

void writes_mark_target(struct writes *writes, const char *name)
{
    const size_t bit = slot_of(WRITES_CHANGED, 0, name);
    writes->targets[bit / 8] |= (uint8_t)(1U << bit % 8);
}

bool writes_is_target(const struct writes *writes, const char *name)
{
    const size_t bit = slot_of(WRITES_CHANGED, 0, name);
    return writes->targets[bit / 8] & 1U << bit % 8;
}
