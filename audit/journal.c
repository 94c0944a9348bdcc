#include "audit/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/mirror.h"
#include "audit/signing_key.h"
#include "audit/syncer.h"
#include "common/clock.h"
#include "common/encode.h"
#include "common/file.h"
#include "common/log.h"
#include "common/secret.h"
#include "common/state.h"

#define NEW_FILE (O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC)
/* Files are removed whole, so a record outlives max_age by as long as its file was in use. */
#define FILES_PER_AGE 8

/* A file of the chain, as far as it is whole. */
struct part {
    char *path;
    int fd; /* -1 once the chain has left it */
    uint64_t number, size, lines;
    int64_t used_since; /* of its first record, on the steady clock; 0 if it has none */
    bool torn;          /* a failed write may have left bytes beyond `size` */
};

struct journal {
    char *instance, *name, *logs, *seals, *seal_path;
    const char *policy;
    struct chain_key *key;
    struct syncer *syncer;
    int seal_fd;
    const struct audit_settings *settings;
    struct mirror *mirror; /* or NULL */

    struct part part;
    const char *left_because; /* for the next file's first record */
    struct chain_hash head;
    bool unsealed;
    bool is_disk_full; /* which is why the last write failed */
};

static void free_part(struct part *part)
{
    file_close(&part->fd);
    mem_free(part->path);
}

static bool mend(struct part *part, struct error *err)
{
    struct stat status;
    if (part->torn &&
        (fstat(part->fd, &status) < 0 ||
         ((uint64_t)status.st_size > part->size && ftruncate(part->fd, (off_t)part->size) < 0)))
        return FAIL_ERRNO(err, "cannot take a failed write back from %s", part->path);
    part->torn = false;
    return true;
}

static void show_mirror(const struct journal *journal, const struct part *part)
{
    if (journal->mirror && journal->settings->to_stdout)
        mirror_advance(journal->mirror, part->number, part->size);
}

static bool have_mirror(struct journal *journal, struct error *err)
{
    if (journal->mirror || !journal->settings->to_stdout)
        return true;
    TRY(journal->mirror =
            mirror_start(journal->logs, journal->name, journal->part.number, STDOUT_FILENO, err));
    show_mirror(journal, &journal->part);
    return true;
}

static bool write_lines(struct journal *journal, struct part *part, struct buf *lines,
                        struct error *err)
{
    TRY(mend(part, err));
    struct chain_hash head = journal->head;
    uint64_t count = chain_link_lines(lines, &head);
    bool is_written = file_write_fd(part->fd, buf_span(lines), err);
    journal->is_disk_full = !is_written && file_is_disk_full(errno);
    if (!is_written) {
        part->torn = true;
        return mend(part, err) && FAIL_WITHIN(err, "cannot write %s", part->path);
    }
    part->size += buf_len(lines);
    part->lines += count;
    journal->head = head;
    journal->unsealed = true;
    show_mirror(journal, part);
    return true;
}

/* A state directory that is gone stays gone: it has taken the key and the admin socket with it. */
static int create(struct journal *journal, const char *directory, const char *path, int flags,
                  struct error *err)
{
    int fd = -1;
    if (mkdir(directory, STATE_DIRECTORY_MODE) == 0 || errno == EEXIST)
        fd = open(path, NEW_FILE | flags, 0600);
    journal->is_disk_full = fd < 0 && file_is_disk_full(errno);
    if (fd < 0)
        error_format_errno(err, "cannot make %s", path);
    return fd;
}

static bool write_header(struct journal *journal, struct part *part, struct error *err)
{
    AUTO_BUF struct buf line = {0};
    chain_begin_line(&line, part->number == 1 ? "start" : "rotate");
    buf_printf(&line, ",\"version\":%d,\"instance\":\"%s\",\"chain\":\"%s\",\"file\":%" PRIu64,
               CHAIN_VERSION, journal->instance, journal->name, part->number);
    chain_add_policy(&line, journal->policy);
    if (part->number > 1) {
        buf_printf(&line, ",\"reason\":\"%s\",\"previous\":\"", journal->left_because);
        hex_encode(&line, span_make(journal->head.bytes, sizeof journal->head.bytes));
        buf_add_byte(&line, '"');
    }
    chain_end_line(&line);
    return write_lines(journal, part, &line, err);
}

static bool have_file(struct journal *journal, struct error *err)
{
    if (journal->part.fd >= 0)
        return true;

    AUTO(free_part) struct part next = {.number = journal->part.number + 1};
    next.path = chain_file_path(journal->logs, journal->name, next.number);
    next.fd = create(journal, journal->logs, next.path, O_APPEND, err);
    TRY(next.fd >= 0);
    if (!write_header(journal, &next, err)) {
        unlink(next.path);
        return false;
    }
    struct part left = journal->part;
    journal->part = next;
    next = left;
    return true;
}

static void leave_file(struct journal *journal, const char *reason)
{
    file_close(&journal->part.fd);
    journal->left_because = reason;
}

static bool order_sync(struct journal *journal, const struct chain_seal *seal)
{
    AUTO_BUF struct buf text = {0};
    chain_format_seal(&text, journal->name, seal, journal->key);
    return syncer_order(journal->syncer,
                        &(struct sync_order){journal->part.number, journal->part.fd,
                                             journal->seal_fd, buf_span(&text)});
}

static bool write_checkpoint(struct journal *journal, const char *reason, struct error *err)
{
    AUTO_BUF struct buf line = {0};
    TRY(have_file(journal, err));
    chain_begin_line(&line, "checkpoint");
    buf_printf(&line, ",\"reason\":\"%s\"", reason);
    chain_sign_line(&line, &journal->head, journal->key);
    chain_end_line(&line);
    TRY(write_lines(journal, &journal->part, &line, err));

    /* An order that cannot be placed is made good by the next checkpoint. */
    journal->unsealed = !order_sync(
        journal, &(struct chain_seal){journal->part.number, journal->part.lines, journal->head});
    return true;
}

/* The lock on the seal tells readers that the chain is still being written. */
static bool create_seal(struct journal *journal, struct error *err)
{
    AUTO_FD int fd = create(journal, journal->seals, journal->seal_path, 0, err);
    TRY(fd >= 0);

    AUTO_BUF struct buf text = {0};
    chain_format_seal(&text, journal->name, &(struct chain_seal){0}, journal->key);
    bool locked = fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0 ||
                  FAIL(err, "%s", strerror(errno));
    if (!locked || !file_write_fd(fd, buf_span(&text), err)) {
        journal->is_disk_full = file_is_disk_full(errno);
        unlink(journal->seal_path);
        return FAIL_WITHIN(err, "cannot write %s", journal->seal_path);
    }
    file_close(&journal->seal_fd);
    journal->seal_fd = file_take(&fd);
    journal->unsealed = true;
    return true;
}

/* The seal comes first, so that no reader ever finds a log without one. */
static bool have_chain(struct journal *journal, struct error *err)
{
    if (journal->part.number)
        return true;
    TRY(create_seal(journal, err));
    if (!have_file(journal, err)) {
        unlink(journal->seal_path);
        return false;
    }
    order_sync(journal, &(struct chain_seal){0});
    return true;
}

static bool is_at(int fd, const char *path, struct stat *held)
{
    struct stat named;
    return fstat(fd, held) == 0 && stat(path, &named) == 0 && held->st_dev == named.st_dev &&
           held->st_ino == named.st_ino;
}

static bool look_at_files(struct journal *journal, struct error *err)
{
    struct part *part = &journal->part;
    struct stat status;

    TRY(have_chain(journal, err) && mend(part, err));
    if (part->fd >= 0 &&
        (!is_at(part->fd, part->path, &status) || (uint64_t)status.st_size != part->size)) {
        log_line("%s was deleted, replaced or changed; the audit log goes on in a new file",
                 part->path);
        leave_file(journal, "disturbed");
    }
    int failure = syncer_take_failure(journal->syncer);
    if (failure) {
        /* The kernel may have dropped the pages, so nothing more is built on this file. */
        log_line("cannot sync %s: %s; the audit log goes on in a new file", part->path,
                 strerror(failure));
        leave_file(journal, "sync_failed");
    }
    if (!is_at(journal->seal_fd, journal->seal_path, &status)) {
        unlink(journal->seal_path);
        TRY(create_seal(journal, err));
        log_line("%s was deleted or replaced, and is made again", journal->seal_path);
    }
    return have_file(journal, err) && have_mirror(journal, err);
}

static bool rotate(struct journal *journal, const char *reason, struct error *err)
{
    TRY(write_checkpoint(journal, "rotate", err));
    leave_file(journal, reason);
    return have_file(journal, err);
}

bool journal_append(struct journal *journal, struct buf *lines, struct error *err)
{
    struct part *part = &journal->part;
    TRY(have_chain(journal, err) && have_mirror(journal, err));
    TRY(part->fd < 0 || part->size < journal->settings->rotate || rotate(journal, "size", err));
    TRY(have_file(journal, err) && write_lines(journal, part, lines, err));
    if (!part->used_since)
        part->used_since = clock_steady();
    return true;
}

bool journal_tick(struct journal *journal, struct error *err)
{
    int64_t max_age = journal->settings->max_age;
    TRY(look_at_files(journal, err));
    if (max_age && journal->part.used_since &&
        clock_steady() - journal->part.used_since >= max_age / FILES_PER_AGE)
        TRY(rotate(journal, "age", err));
    return !journal->unsealed || write_checkpoint(journal, "time", err);
}

static int stop_and_free(struct journal *journal)
{
    int failure = syncer_stop(journal->syncer);
    mirror_stop(journal->mirror);
    free_part(&journal->part);
    file_close(&journal->seal_fd);
    secure_free(journal->key);
    mem_free(journal->instance);
    mem_free(journal->name);
    mem_free(journal->logs);
    mem_free(journal->seals);
    mem_free(journal->seal_path);
    mem_free(journal);
    return failure;
}

/* A full disk does not stop the start, since only a running instance can prune the log. */
static bool start(struct journal *journal, const char *state, struct error *err)
{
    TRY(journal->key = audit_key_load(state, err));
    TRY(journal->syncer = syncer_start(state, err));
    return have_chain(journal, err) || journal->is_disk_full;
}

struct journal *journal_open(const char *state, const char *instance, const char *policy,
                             const struct audit_settings *settings, struct error *err)
{
    struct journal *journal = NEW(struct journal);
    journal->instance = mem_strdup(instance);
    journal->name = chain_name(clock_wall(), instance);
    journal->logs = state_path(state, STATE_AUDIT);
    journal->seals = state_path(state, CHAIN_SEALS);
    journal->seal_path = chain_seal_path(journal->seals, journal->name);
    journal->seal_fd = journal->part.fd = -1;
    journal->policy = policy;
    journal->settings = settings;

    if (start(journal, state, err))
        return journal;
    stop_and_free(journal);
    return NULL;
}

bool journal_close(struct journal *journal, struct error *err)
{
    bool sealed = look_at_files(journal, err) && write_checkpoint(journal, "stop", err);
    bool ordered = !journal->unsealed;
    int failure = stop_and_free(journal);
    failure = ordered ? failure : EMFILE;
    return sealed && (!failure || FAIL(err, "cannot sync it: %s", strerror(failure)));
}

const char *journal_chain(const struct journal *journal)
{
    return journal->name;
}

uint64_t journal_file(const struct journal *journal)
{
    const struct part *part = &journal->part;
    /* A file that is due for rotation may be all that there is to remove from a full disk. */
    return part->number + (part->fd < 0 || part->size >= journal->settings->rotate);
}

void journal_release(struct journal *journal, uint64_t last)
{
    if (journal->part.fd >= 0 && journal->part.number <= last)
        leave_file(journal, "size");
}

bool journal_is_disk_full(const struct journal *journal)
{
    return journal->is_disk_full;
}

const struct chain_key *journal_key(const struct journal *journal)
{
    return journal->key;
}
