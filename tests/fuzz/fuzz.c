#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "common/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz(span_make(data, size));
    return 0;
}

void fuzz_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, what);
    abort();
}

void fuzz_check_same(const char *file, int line, struct span a, struct span b)
{
    if (span_equal(a, b))
        return;
    struct buf both = {0};
    text_add_escaped(&both, a);
    buf_add_text(&both, "\n  is the same as\n");
    text_add_escaped(&both, b);
    fuzz_fail(file, line, buf_text(&both));
}

unsigned take_byte(struct span *input)
{
    return input->len ? (unsigned char)*span_take(input, 1).ptr : 0;
}

struct span take_section(struct span *input, struct span divider)
{
    struct span section = span_take(input, span_search(*input, divider));
    span_take(input, divider.len);
    return section;
}

struct span exact_copy(struct span bytes)
{
    char *block = mem_check(malloc(MAX(bytes.len, 1)));
    if (bytes.len)
        memcpy(block, bytes.ptr, bytes.len);
    else
        ASAN_POISON_MEMORY_REGION(block, 1);
    return span_make(block, bytes.len);
}

void exact_free(struct span *copy)
{
    free((void *)copy->ptr);
    *copy = (struct span){0};
}

bool lies_within(struct span part, struct span whole)
{
    uintptr_t offset = (uintptr_t)part.ptr - (uintptr_t)whole.ptr;
    return offset <= whole.len && part.len <= whole.len - offset;
}

bool has_text(struct span text, struct span wanted)
{
    return span_search(text, wanted) < text.len;
}

struct cutter cutter_of(unsigned setting)
{
    return (struct cutter){.longest = (size_t)1 << (setting % 8), .state = setting};
}

struct span cutter_take(struct cutter *cutter, struct span *rest)
{
    if (cutter->longest == 0)
        return span_take(rest, rest->len);
    cutter->state = cutter->state * 1664525 + 1013904223;
    return span_take(rest, 1 + (cutter->state >> 16) % cutter->longest);
}

static char *scratch;

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_write(const char *name, struct span bytes)
{
    struct error err;
    if (!scratch) {
        scratch = mem_format("%s/postern-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        CHECK(mkdtemp(scratch) && atexit(remove_scratch) == 0);
    }
    AUTO_FREE char *path = mem_format("%s/%s", scratch, name);
    AUTO_FD int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0) {
        AUTO_FREE char *directory = mem_strdup(path);
        CHECK(file_make_directory(dirname(directory), 0700, &err));
        fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    }
    CHECK(fd >= 0 && file_write_fd(fd, bytes, &err) && ftruncate(fd, (off_t)bytes.len) == 0);
    return scratch;
}
