#include "broker/secrets/store/store_file.h"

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
#define ENTRIES_SIZE_MAX (8 * MIB)
#define FILE_SIZE_MAX (2 * ENTRIES_SIZE_MAX)
#define NOT_WRITTEN "it is as it was, since it cannot be written"
#define LOCK_TIMEOUT (30 * CLOCK_SECOND)
#define LOCK_POLL_MICROSECONDS 5000

char *store_file_path(const char *state)
{
    return state_path(state, DIRECTORY "/" FILE_NAME);
}

bool store_file_read(const char *state, struct store_file *file, struct error *err)
{
    AUTO_FREE char *path = store_file_path(state);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT || FAIL_ERRNO(err, "cannot read it");
    TRY(file_read_fd(fd, FILE_SIZE_MAX, &file->bytes, err));

    struct span rest = buf_span(&file->bytes);
    file->exists = true;
    file->header = span_take_until(&rest, '\n');
    file->sealed = span_take_until(&rest, '\n');
    return (file->header.len && !rest.len) || FAIL(err, "it is damaged; restore it from a backup");
}

bool store_file_decrypt(const struct store_file *file, const struct secret *key,
                        struct secret **entries, struct error *err)
{
    return !file->exists || (*entries = seal_decrypt(key, file->header, file->sealed)) ||
           FAIL(err, "it is damaged or has been altered; restore it from a backup");
}

void store_file_free(struct store_file *file)
{
    buf_free(&file->bytes);
}

/* The lock is on the directory, so the kernel releases it however the process ends. */
static bool lock_directory(int directory, struct error *err)
{
    int64_t deadline = clock_steady() + LOCK_TIMEOUT;
    while (flock(directory, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return FAIL_ERRNO(err, "cannot lock it");
        if (clock_steady() > deadline)
            return FAIL(err, "another process keeps it locked; end that one and try again");
        usleep(LOCK_POLL_MICROSECONDS);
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

bool store_draft_commit(struct store_draft *draft, struct error *err)
{
    int directory = draft->directory;
    if (renameat(directory, DRAFT_NAME, directory, FILE_NAME) < 0)
        return FAIL_ERRNO(err, NOT_WRITTEN);
    AUTO_FD int parent = openat(directory, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (fsync(directory) == 0 && parent >= 0 && fsync(parent) == 0) ||
           FAIL_ERRNO(err, "it has been changed, but its directory cannot be synced");
}

void store_draft_free(struct store_draft *draft)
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

static bool format_file(struct buf *out, const struct secret *before,
                        const struct store_change *change, struct error *err)
{
    AUTO_SECRET struct secret *after = entries_merge(before, change->changes);
    if (secret_length(after) > ENTRIES_SIZE_MAX)
        return FAIL(err, "it would hold over %zu bytes; remove some entries", ENTRIES_SIZE_MAX);
    buf_add(out, change->new_header);
    buf_add_byte(out, '\n');
    seal_encrypt(out, change->new_key, change->new_header, after);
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

enum draft_result store_draft_write(const struct store_change *change, struct store_draft *draft,
                                    struct error *err)
{
    AUTO_FD int directory = -1;
    AUTO_STORE_FILE struct store_file file = {0};
    AUTO_SECRET struct secret *before = NULL;
    AUTO_BUF struct buf bytes = {0};

    if (!open_directory(change->state, &directory, err) || !lock_directory(directory, err))
        return DRAFT_FAILED;
    draft->directory = file_take(&directory);
    if (!store_file_read(change->state, &file, err))
        return DRAFT_FAILED;
    if (!span_equal(file.header, change->header)) {
        error_format(err, "other processes keep rekeying it; try again");
        return DRAFT_REKEYED;
    }
    if (!store_file_decrypt(&file, change->key, &before, err))
        return DRAFT_FAILED;
    if (!entries_match(before, change->expected)) {
        error_format(err, "the entry has just been changed or removed");
        return DRAFT_UNEXPECTED;
    }
    entries_compare(&draft->effects, before, change->changes);
    if (change->keeps_values && has_replacement(buf_span(&draft->effects))) {
        error_format(err, "it has other values under these names");
        return DRAFT_CONFLICT;
    }
    bool is_written = format_file(&bytes, before, change, err) &&
                      write_draft(draft->directory, buf_span(&bytes), err);
    return is_written ? DRAFT_WRITTEN : DRAFT_FAILED;
}
