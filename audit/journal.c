#include "audit/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/log_files.h"
#include "audit/mirror.h"
#include "common/clock.h"
#include "common/encode.h"
#include "common/file.h"
#include "common/log.h"
#include "common/random.h"
#include "common/secure_memory.h"
#include "common/state.h"
#include "common/work.h"

#define NEW_FILE (O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC)
/* Files are removed whole, so a record outlives max_age by as long as its file was in use. */
#define FILES_PER_AGE 8

/* A file of the chain. `size` and `lines` count whole lines only. */
struct log_file {
    char *path;
    int fd; /* -1 once it is closed; the next record then starts a new file */
    uint64_t number, size, lines;
    int64_t used_since; /* of its first record, on the steady clock; 0 if it has none */
    bool is_torn;       /* a failed write may have left bytes beyond `size` */
};

struct sync_job {
    TAILQ_ENTRY(sync_job) link;
    uint64_t file;
    int log_fd, seal_fd;
    struct buf seal;
};

/*
 * A thread that waits for the disk, so that the broker's loop never does. It writes a seal only
 * once the log is synced, so not even a power cut leaves a seal that is ahead of its log.
 */
struct syncer {
    pthread_t thread;
    pthread_mutex_t lock; /* of `jobs` and `stopping` */
    pthread_cond_t changed;
    TAILQ_HEAD(jobs, sync_job) jobs;
    bool is_running, stopping;
    atomic_int failure; /* the errno of a job that has failed, until the loop takes it */

    /* Only the thread uses these. */
    char *state;
    uint64_t named_file; /* the last file whose directory entry is synced */
};

struct journal {
    char *instance, *name, *logs, *seals, *seal_path;
    const char *policy;
    struct chain_key *key;
    struct syncer syncer;
    int seal_fd;
    const struct audit_settings *settings;
    struct mirror *mirror; /* or NULL */

    struct log_file current;
    const char *close_reason; /* for the next file's first record */
    struct chain_hash head;
    bool needs_checkpoint;
    bool is_disk_full; /* the last write failed for lack of space */
};

/* The key. The first instance makes it, and it signs every chain of the state directory. */

#define FIX "restore it, or move the log, its seals and its keys away to start afresh"

static bool save_key(const char *path, enum chain_half half, const struct chain_key *key,
                     struct error *err)
{
    AUTO_BUF struct buf text = {0};
    chain_format_key(&text, half, key);
    return file_replace(path, buf_span(&text), half == CHAIN_PRIVATE ? 0600 : 0644, err);
}

static bool load_private(const char *path, const char *public_path, struct chain_key *key,
                         struct error *err)
{
    if (!audit_file_is_absent(path))
        return chain_read_key(path, CHAIN_PRIVATE, key, err);
    /* A new key would make every earlier chain look forged. */
    if (!audit_file_is_absent(public_path))
        return FAIL(err, "%s is missing, though its public half is there; " FIX, path);
    random_bytes(key->bytes, sizeof key->bytes);
    return save_key(path, CHAIN_PRIVATE, key, err);
}

static bool ensure_public(const char *path, const struct chain_key *private_key, struct error *err)
{
    struct chain_key wanted = chain_public_key(private_key), found;
    if (audit_file_is_absent(path))
        return save_key(path, CHAIN_PUBLIC, &wanted, err);
    TRY(chain_read_key(path, CHAIN_PUBLIC, &found, err));
    return memcmp(&found, &wanted, sizeof found) == 0 ||
           FAIL(err, "%s is not the public half of " CHAIN_PRIVATE_KEY "; " FIX, path);
}

static bool read_or_make_key(const char *state, struct chain_key *key, struct error *err)
{
    AUTO_FREE char *seals = state_path(state, CHAIN_SEALS);
    AUTO_FREE char *private_path = state_path(state, CHAIN_PRIVATE_KEY);
    AUTO_FREE char *public_path = state_path(state, CHAIN_PUBLIC_KEY);

    /*
     * Instances that start together take turns, so that only one makes a key. Once there is one,
     * nobody waits, since retention holds the same lock for seconds.
     */
    TRY(file_make_directory(seals, STATE_DIRECTORY_MODE, err));
    AUTO_FD int lock = open(seals, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 ||
        (audit_file_is_absent(public_path) && TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0))
        return FAIL_ERRNO(err, "cannot lock %s", seals);
    return load_private(private_path, public_path, key, err) &&
           ensure_public(public_path, key, err);
}

/* The syncer. */

static void free_job(struct sync_job *job)
{
    file_close(&job->log_fd);
    file_close(&job->seal_fd);
    buf_free(&job->seal);
    mem_free(job);
}

static bool sync_directory(const char *state, const char *name)
{
    AUTO_FREE char *path = state_path(state, name);
    AUTO_FD int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some file systems cannot sync a directory. journal_tick notices one that is gone. */
    return directory < 0 ? errno == ENOENT : fsync(directory) == 0 || errno == EINVAL;
}

/* Only a file's first seal is synced: if a later one is lost, the older one is still true. */
static bool run_job(struct syncer *syncer, const struct sync_job *job)
{
    REQUIRE(fdatasync(job->log_fd) == 0);
    if (job->file != syncer->named_file) {
        REQUIRE(fdatasync(job->seal_fd) == 0 && sync_directory(syncer->state, CHAIN_SEALS) &&
                sync_directory(syncer->state, STATE_AUDIT) && sync_directory(syncer->state, "."));
        syncer->named_file = job->file;
    }
    struct span seal = buf_span(&job->seal);
    errno = ENOSPC; /* for a short write */
    return pwrite(job->seal_fd, seal.ptr, seal.len, 0) == (ssize_t)seal.len;
}

/* NULL once it is time to stop. */
static struct sync_job *wait_for_job(struct syncer *syncer)
{
    pthread_mutex_lock(&syncer->lock);
    while (TAILQ_EMPTY(&syncer->jobs) && !syncer->stopping)
        pthread_cond_wait(&syncer->changed, &syncer->lock);
    struct sync_job *job = TAILQ_FIRST(&syncer->jobs);
    if (job)
        TAILQ_REMOVE(&syncer->jobs, job, link);
    pthread_mutex_unlock(&syncer->lock);
    return job;
}

static void *sync_thread(void *argument)
{
    struct syncer *syncer = argument;
    for (struct sync_job *job; (job = wait_for_job(syncer)); free_job(job)) {
        if (!run_job(syncer, job))
            syncer->failure = errno;
    }
    return NULL;
}

/* It replaces a waiting job for the same file. False if no descriptor is free for the job. */
static bool queue_job(struct syncer *syncer, const struct log_file *file, int seal_fd,
                      struct buf seal)
{
    struct sync_job *job = NEW(struct sync_job);
    *job = (struct sync_job){.file = file->number,
                             .log_fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0),
                             .seal_fd = fcntl(seal_fd, F_DUPFD_CLOEXEC, 0),
                             .seal = seal};
    if (job->log_fd < 0 || job->seal_fd < 0) {
        free_job(job);
        return false;
    }

    pthread_mutex_lock(&syncer->lock);
    struct sync_job *last = TAILQ_LAST(&syncer->jobs, jobs);
    if (last && last->file == job->file) {
        TAILQ_REMOVE(&syncer->jobs, last, link);
        free_job(last);
    }
    TAILQ_INSERT_TAIL(&syncer->jobs, job, link);
    pthread_cond_signal(&syncer->changed);
    pthread_mutex_unlock(&syncer->lock);
    return true;
}

static bool start_syncer(struct syncer *syncer, const char *state, struct error *err)
{
    *syncer = (struct syncer){.lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .state = mem_strdup(state)};
    TAILQ_INIT(&syncer->jobs);
    int failure = thread_start(&syncer->thread, sync_thread, syncer);
    syncer->is_running = !failure;
    return !failure ||
           FAIL(err, "cannot start the thread that syncs the audit log: %s", strerror(failure));
}

/* Waits for all jobs. */
static void stop_syncer(struct syncer *syncer)
{
    if (syncer->is_running) {
        pthread_mutex_lock(&syncer->lock);
        syncer->stopping = true;
        pthread_cond_signal(&syncer->changed);
        pthread_mutex_unlock(&syncer->lock);
        pthread_join(syncer->thread, NULL);
    }
    mem_free(syncer->state);
}

/* The files. */

static void free_log_file(struct log_file *file)
{
    file_close(&file->fd);
    mem_free(file->path);
}

/* P6: a batch of records is in the log whole or not at all, so the log agrees with the verdicts. */
static bool undo_partial_write(struct log_file *file, struct error *err)
{
    struct stat status;
    if (file->is_torn &&
        (fstat(file->fd, &status) < 0 ||
         ((uint64_t)status.st_size > file->size && ftruncate(file->fd, (off_t)file->size) < 0)))
        return FAIL_ERRNO(err, "cannot remove a failed write from %s", file->path);
    file->is_torn = false;
    return true;
}

static void advance_mirror(const struct journal *journal, const struct log_file *file)
{
    if (journal->mirror && journal->settings->to_stdout)
        mirror_advance(journal->mirror, file->number, file->size);
}

static bool ensure_mirror(struct journal *journal, struct error *err)
{
    if (journal->mirror || !journal->settings->to_stdout)
        return true;
    TRY(journal->mirror = mirror_start(journal->logs, journal->name, journal->current.number,
                                       STDOUT_FILENO, err));
    advance_mirror(journal, &journal->current);
    return true;
}

static bool write_lines(struct journal *journal, struct log_file *file, struct buf *lines,
                        struct error *err)
{
    TRY(undo_partial_write(file, err));
    struct chain_hash head = journal->head;
    uint64_t count = chain_link_lines(lines, &head);
    bool is_written = file_write_fd(file->fd, buf_span(lines), err);
    journal->is_disk_full = !is_written && file_is_disk_full(errno);
    if (!is_written) {
        file->is_torn = true;
        return undo_partial_write(file, err) && FAIL_WITHIN(err, "cannot write %s", file->path);
    }
    file->size += buf_len(lines);
    file->lines += count;
    journal->head = head;
    journal->needs_checkpoint = true;
    advance_mirror(journal, file);
    return true;
}

/* The state directory itself is not made again: the key and the admin socket went with it. */
static int create_file(struct journal *journal, const char *directory, const char *path, int flags,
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

static bool write_header(struct journal *journal, struct log_file *file, struct error *err)
{
    AUTO_BUF struct buf line = {0};
    chain_begin_line(&line, file->number == 1 ? "start" : "rotate");
    buf_printf(&line, ",\"version\":%d,\"instance\":\"%s\",\"chain\":\"%s\",\"file\":%" PRIu64,
               CHAIN_VERSION, journal->instance, journal->name, file->number);
    chain_add_policy(&line, journal->policy);
    if (file->number > 1) {
        buf_printf(&line, ",\"reason\":\"%s\",\"previous\":\"", journal->close_reason);
        hex_encode(&line, span_make(journal->head.bytes, sizeof journal->head.bytes));
        buf_add_byte(&line, '"');
    }
    chain_end_line(&line);
    return write_lines(journal, file, &line, err);
}

static bool ensure_file(struct journal *journal, struct error *err)
{
    if (journal->current.fd >= 0)
        return true;

    AUTO(free_log_file) struct log_file next = {.number = journal->current.number + 1};
    next.path = chain_file_path(journal->logs, journal->name, next.number);
    next.fd = create_file(journal, journal->logs, next.path, O_APPEND, err);
    TRY(next.fd >= 0);
    if (!write_header(journal, &next, err)) {
        unlink(next.path);
        return false;
    }
    struct log_file previous = journal->current;
    journal->current = next;
    next = previous;
    return true;
}

static void close_file(struct journal *journal, const char *reason)
{
    file_close(&journal->current.fd);
    journal->close_reason = reason;
}

static bool request_sync(struct journal *journal, const struct chain_seal *seal)
{
    struct buf text = {0};
    chain_format_seal(&text, journal->name, seal, journal->key);
    return queue_job(&journal->syncer, &journal->current, journal->seal_fd, text);
}

static bool write_checkpoint(struct journal *journal, const char *reason, struct error *err)
{
    AUTO_BUF struct buf line = {0};
    TRY(ensure_file(journal, err));
    chain_begin_line(&line, "checkpoint");
    buf_printf(&line, ",\"reason\":\"%s\"", reason);
    chain_sign_line(&line, &journal->head, journal->key);
    chain_end_line(&line);
    TRY(write_lines(journal, &journal->current, &line, err));

    /* If no descriptor is free for the request, the next tick writes another checkpoint. */
    journal->needs_checkpoint =
        !request_sync(journal, &(struct chain_seal){journal->current.number, journal->current.lines,
                                                    journal->head});
    return true;
}

/* The lock on the seal tells readers that the chain is still being written. */
static bool create_seal(struct journal *journal, struct error *err)
{
    AUTO_FD int fd = create_file(journal, journal->seals, journal->seal_path, 0, err);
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
    journal->needs_checkpoint = true;
    return true;
}

/* The seal comes first, so that no reader ever finds a log without one. */
static bool ensure_chain(struct journal *journal, struct error *err)
{
    if (journal->current.number)
        return true;
    TRY(create_seal(journal, err));
    if (!ensure_file(journal, err)) {
        unlink(journal->seal_path);
        return false;
    }
    request_sync(journal, &(struct chain_seal){0});
    return true;
}

static bool is_open_at(int fd, const char *path, struct stat *opened)
{
    struct stat named;
    return fstat(fd, opened) == 0 && stat(path, &named) == 0 && opened->st_dev == named.st_dev &&
           opened->st_ino == named.st_ino;
}

/* P6: records must not go on into a file that was deleted, replaced or not synced. */
static bool check_files(struct journal *journal, struct error *err)
{
    struct log_file *file = &journal->current;
    struct stat status;

    TRY(ensure_chain(journal, err) && undo_partial_write(file, err));
    if (file->fd >= 0 &&
        (!is_open_at(file->fd, file->path, &status) || (uint64_t)status.st_size != file->size)) {
        log_line("%s was deleted, replaced or changed; the audit log goes on in a new file",
                 file->path);
        close_file(journal, "disturbed");
    }
    int failure = atomic_exchange(&journal->syncer.failure, 0);
    if (failure) {
        /* The kernel may have dropped the pages, so nothing more is built on this file. */
        log_line("cannot sync %s: %s; the audit log goes on in a new file", file->path,
                 strerror(failure));
        close_file(journal, "sync_failed");
    }
    if (!is_open_at(journal->seal_fd, journal->seal_path, &status)) {
        unlink(journal->seal_path);
        TRY(create_seal(journal, err));
        log_line("%s was deleted or replaced, and is made again", journal->seal_path);
    }
    return ensure_file(journal, err) && ensure_mirror(journal, err);
}

static bool rotate(struct journal *journal, const char *reason, struct error *err)
{
    TRY(write_checkpoint(journal, "rotate", err));
    close_file(journal, reason);
    return ensure_file(journal, err);
}

bool journal_append(struct journal *journal, struct buf *lines, struct error *err)
{
    struct log_file *file = &journal->current;
    TRY(ensure_chain(journal, err) && ensure_mirror(journal, err));
    TRY(file->fd < 0 || file->size < journal->settings->rotate || rotate(journal, "size", err));
    TRY(ensure_file(journal, err) && write_lines(journal, file, lines, err));
    if (!file->used_since)
        file->used_since = clock_steady();
    return true;
}

bool journal_tick(struct journal *journal, struct error *err)
{
    int64_t max_age = journal->settings->max_age;
    TRY(check_files(journal, err));
    if (max_age && journal->current.used_since &&
        clock_steady() - journal->current.used_since >= max_age / FILES_PER_AGE)
        TRY(rotate(journal, "age", err));
    return !journal->needs_checkpoint || write_checkpoint(journal, "time", err);
}

static int stop_and_free(struct journal *journal)
{
    stop_syncer(&journal->syncer);
    int failure = journal->syncer.failure;
    mirror_stop(journal->mirror);
    free_log_file(&journal->current);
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
    TRY(journal->key = secure_alloc(sizeof *journal->key, err));
    TRY(read_or_make_key(state, journal->key, err) && start_syncer(&journal->syncer, state, err));
    return ensure_chain(journal, err) || journal->is_disk_full;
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
    journal->seal_fd = journal->current.fd = -1;
    journal->policy = policy;
    journal->settings = settings;

    if (start(journal, state, err))
        return journal;
    stop_and_free(journal);
    return NULL;
}

bool journal_close(struct journal *journal, struct error *err)
{
    bool sealed = check_files(journal, err) && write_checkpoint(journal, "stop", err);
    bool is_sync_requested = !journal->needs_checkpoint;
    int failure = stop_and_free(journal);
    failure = is_sync_requested ? failure : EMFILE;
    return sealed && (!failure || FAIL(err, "cannot sync it: %s", strerror(failure)));
}

const char *journal_chain(const struct journal *journal)
{
    return journal->name;
}

uint64_t journal_file(const struct journal *journal)
{
    const struct log_file *file = &journal->current;
    /* A file that is due for rotation may be all that there is to remove from a full disk. */
    return file->number + (file->fd < 0 || file->size >= journal->settings->rotate);
}

void journal_release(struct journal *journal, uint64_t last)
{
    if (journal->current.fd >= 0 && journal->current.number <= last)
        close_file(journal, "size");
}

bool journal_is_disk_full(const struct journal *journal)
{
    return journal->is_disk_full;
}

const struct chain_key *journal_key(const struct journal *journal)
{
    return journal->key;
}
