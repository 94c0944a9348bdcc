#include "broker/secrets/store/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "broker/secrets/store/entries.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/state.h"

#define DIRECTORY "store"
#define FILE_NAME "secrets"
#define DRAFT_NAME "draft"
#define FILE_MODE 0600
#define FILE_SIZE_MAX (2 * DISK_ENTRIES_MAX)
#define NOT_WRITTEN "it is as it was, since it cannot be written"
#define TURN_TIMEOUT (30 * CLOCK_SECOND)
#define TURN_POLL_MICROSECONDS 5000

char *disk_path(const char *state)
{
    return state_path(state, DIRECTORY "/" FILE_NAME);
}

bool disk_read(const char *state, struct disk_image *image, struct error *err)
{
    AUTO_FREE char *path = disk_path(state);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT || FAIL_ERRNO(err, "cannot read it");
    TRY(file_read_fd(fd, FILE_SIZE_MAX, &image->bytes, err));

    struct span rest = buf_span(&image->bytes);
    image->exists = true;
    image->header = span_take_until(&rest, '\n');
    image->sealed = span_take_until(&rest, '\n');
    return (image->header.len && !rest.len) || FAIL(err, "it is damaged; restore it from a backup");
}

bool disk_open(const struct disk_image *image, const struct seal_key *key, struct buf *out,
               struct error *err)
{
    return !image->exists || seal_open(out, key, image->header, image->sealed) ||
           FAIL(err, "it is damaged or has been altered; restore it from a backup");
}

void disk_image_free(struct disk_image *image)
{
    buf_free(&image->bytes);
}

/* The lock is on the directory, and goes with the process however that ends. */
static bool take_turn(int directory, struct error *err)
{
    int64_t deadline = clock_steady() + TURN_TIMEOUT;
    while (flock(directory, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return FAIL_ERRNO(err, "cannot lock it");
        if (clock_steady() > deadline)
            return FAIL(err, "another process keeps it locked; end that one and try again");
        usleep(TURN_POLL_MICROSECONDS);
    }
    return true;
}

/* Writers take turns, so one name does for the draft, and drafts of dead writers do not pile up. */
static bool write_draft(int directory, struct span bytes, struct error *err)
{
    unlinkat(directory, DRAFT_NAME, 0);
    AUTO_FD int fd =
        openat(directory, DRAFT_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE);
    return (fd >= 0 && file_write_fd(fd, bytes, err) && fsync(fd) == 0) ||
           FAIL_ERRNO(err, NOT_WRITTEN);
}

bool disk_commit(struct disk_draft *draft, struct error *err)
{
    int directory = draft->directory;
    if (renameat(directory, DRAFT_NAME, directory, FILE_NAME) < 0)
        return FAIL_ERRNO(err, NOT_WRITTEN);
    AUTO_FD int parent = openat(directory, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (fsync(directory) == 0 && parent >= 0 && fsync(parent) == 0) ||
           FAIL_ERRNO(err, "it has been changed, but its directory cannot be synced");
}

void disk_draft_free(struct disk_draft *draft)
{
    if (draft->directory >= 0) {
        unlinkat(draft->directory, DRAFT_NAME, 0);
        /* A child that is being started may share the descriptor for a moment. */
        flock(draft->directory, LOCK_UN);
    }
    file_close(&draft->directory);
    buf_free(&draft->effects);
}

static bool has_replacement(struct span effects)
{
    for (struct store_entry effect; entries_take(&effects, &effect);) {
        if (span_equal(effect.value, ENTRY_REPLACED))
            return true;
    }
    return false;
}

static bool is_as_expected(struct span entries, struct span expected)
{
    for (struct store_entry entry; entries_take(&expected, &entry);) {
        struct span value;
        REQUIRE(entries_find(entries, entry.name, &value) ? span_equal(value, entry.value)
                                                          : !entry.value.len);
    }
    return true;
}

static bool compose(struct buf *out, struct span before, const struct disk_change *change,
                    struct error *err)
{
    AUTO_BUF struct buf after = {0};

    entries_merge(&after, before, change->changes);
    if (buf_len(&after) > DISK_ENTRIES_MAX)
        return FAIL(err, "it would hold over %zu bytes; remove some entries", DISK_ENTRIES_MAX);
    buf_add(out, change->new_header);
    buf_add_byte(out, '\n');
    seal_add(out, change->new_key, change->new_header, buf_span(&after));
    buf_add_byte(out, '\n');
    return true;
}

static bool open_directory(const char *state, int *directory, struct error *err)
{
    AUTO_FREE char *path = state_path(state, DIRECTORY);
    TRY(file_make_directory(path, STATE_DIRECTORY_MODE, err));
    *directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *directory >= 0 || FAIL_ERRNO(err, "cannot open its directory");
}

enum disk_result disk_prepare(const struct disk_change *change, struct disk_draft *draft,
                              struct error *err)
{
    AUTO_FD int directory = -1;
    AUTO_IMAGE struct disk_image image = {0};
    AUTO_BUF struct buf before = {0};
    AUTO_BUF struct buf bytes = {0};

    if (!open_directory(change->state, &directory, err) || !take_turn(directory, err))
        return DISK_FAILED;
    draft->directory = file_take(&directory);
    if (!disk_read(change->state, &image, err))
        return DISK_FAILED;
    if (!span_equal(image.header, change->header))
        return DISK_OVERTAKEN;
    if (!disk_open(&image, change->key, &before, err))
        return DISK_FAILED;
    if (!is_as_expected(buf_span(&before), change->expected))
        return DISK_UNEXPECTED;
    entries_compare(&draft->effects, buf_span(&before), change->changes);
    if (change->keeps_values && has_replacement(buf_span(&draft->effects)))
        return DISK_CONFLICT;
    bool is_written = compose(&bytes, buf_span(&before), change, err) &&
                      write_draft(draft->directory, buf_span(&bytes), err);
    return is_written ? DISK_DRAFTED : DISK_FAILED;
}
