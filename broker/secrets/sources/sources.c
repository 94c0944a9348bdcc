#include "broker/secrets/sources/sources.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/httpclient/client.h"
#include "broker/secrets/sources/command_source.h"
#include "broker/secrets/sources/dotenv_source.h"
#include "broker/secrets/sources/json_source.h"
#include "broker/secrets/sources/normalize.h"
#include "broker/secrets/store/store.h"
#include "broker/secrets/vault/vault.h"
#include "common/file.h"
#include "common/work.h"

/* The most that a source may give, before it is normalized. */
#define SOURCE_SIZE_MAX (256 * KIB)

/* A file counts as being written for this long after a change, or while its writer has it open. */
#define WRITE_PAUSE 200
#define WRITE_TIME_MAX (10 * CLOCK_SECOND)
/* How long a file is left unopened after it was replaced. */
#define REPLACE_PAUSE 150
#define POLL_MICROSECONDS 50000

struct source_job {
    struct source source;
    enum source_use use;
    bool waits_for_writer;
    struct async_op raw; /* for the bytes as the source has them */
    struct async_op *op; /* the caller's */
};

/* env:NAME */

static void fetch_env(struct sources *sources, struct source_job *job)
{
    (void)sources;
    const char *name = job->source.where, *value = getenv(name);
    if (value)
        job->raw.value = secret_new_unlocked(span_of(value));
    else
        error_format(&job->raw.err, "the variable %s is not set; export it before Postern starts",
                     name);
    job->raw.lifetime = (struct lifetime){LIFETIME_FOREVER, LIFETIME_FOREVER};
    async_finish(&job->raw, value ? ASYNC_OK : ASYNC_REFUSED);
}

/*
 * file:, dotenv: and json:. The file is opened by name each time, so links may be swapped. It
 * is read on a thread, so a file server that hangs does not stop the loop.
 */

struct file_read {
    char *path;
    size_t limit;
    bool waits_for_writer;
    struct work *work;
    struct async_op *op;

    /* The thread writes only these. */
    struct secret *bytes;
    struct error err;
    bool is_missing;
    struct statx seen; /* the file that was last seen at `path` */
    int64_t seen_since;
};

static int64_t age_of(struct timespec time)
{
    return clock_wall() - (time.tv_sec * CLOCK_SECOND + time.tv_nsec / 1000000);
}

/*
 * P8: a run's launcher takes a moment to hide a file that was replaced. It would take our read in
 * that moment for the agent's, and freeze the run. A write in place changes the ctime too, so the
 * inode must also be new. Otherwise a file that is written often would hardly ever be read.
 */
static bool was_just_replaced(struct file_read *reading)
{
    struct statx status;
    REQUIRE(statx(AT_FDCWD, reading->path, 0, STATX_INO | STATX_BTIME | STATX_CTIME, &status) == 0);
    /* A file system reuses an inode's number at once, so compare the time of birth too. */
    if (status.stx_ino != reading->seen.stx_ino ||
        memcmp(&status.stx_btime, &reading->seen.stx_btime, sizeof status.stx_btime) != 0)
        reading->seen_since = clock_steady();
    reading->seen = status;
    int64_t age = age_of((struct timespec){status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec});
    return age >= 0 && MAX(age, clock_steady() - reading->seen_since) < REPLACE_PAUSE;
}

/* The kernel gives a file's owner a read lease only if nobody has the file open for writing. */
static bool has_writer(int fd)
{
    /* A writer that comes during the lease raises a signal, and SIGURG is ignored by default. */
    REQUIRE(fcntl(fd, F_SETSIG, SIGURG) == 0);
    if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0)
        return errno == EAGAIN;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}

static bool is_being_written(int fd)
{
    struct stat status;
    REQUIRE(fstat(fd, &status) == 0);
    int64_t age = age_of(status.st_mtim);
    return age > -WRITE_PAUSE && age < WRITE_TIME_MAX && (age < WRITE_PAUSE || has_writer(fd));
}

/* Sets `reading->bytes`. For a file that is being written, it sets `*unfinished` instead. */
static bool try_read(struct file_read *reading, struct secret **unfinished, struct error *err)
{
    if (reading->waits_for_writer && was_just_replaced(reading))
        return true;

    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    AUTO_FD int fd = open(reading->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    AUTO_BUF struct buf bytes = {0};
    struct stat status;

    reading->is_missing = fd < 0 && errno == ENOENT;
    if (fd < 0 || fstat(fd, &status) < 0)
        return FAIL_ERRNO(err, "cannot read %s", reading->path);
    if (!S_ISREG(status.st_mode))
        return FAIL(err, "%s is not an ordinary file; name a file that holds the secret",
                    reading->path);
    if (!file_read_fd(fd, reading->limit, &bytes, err))
        return FAIL_WITHIN(err, "cannot read %s", reading->path);
    if (!reading->waits_for_writer || !is_being_written(fd))
        reading->bytes = secret_new_unlocked(buf_span(&bytes));
    else if (buf_len(&bytes))
        *unfinished = secret_new_unlocked(buf_span(&bytes));
    return true;
}

static void read_on_thread(void *context)
{
    struct file_read *reading = context;
    AUTO_SECRET struct secret *first = NULL;
    bool has_changed = false;

    for (int64_t deadline = clock_steady() + WRITE_TIME_MAX + CLOCK_SECOND;
         clock_steady() <= deadline; usleep(POLL_MICROSECONDS)) {
        AUTO_SECRET struct secret *unfinished = NULL;
        if (!try_read(reading, &unfinished, &reading->err) || reading->bytes)
            return;
        first = first ?: secret_ref(unfinished);
        has_changed |= unfinished && !secret_equal(unfinished, first);
    }
    /* A program that writes the same value again and again never finishes, but the value has. */
    if (first && !has_changed)
        reading->bytes = TAKE(first);
    else
        error_format(&reading->err,
                     "%s keeps changing; change it less often, by renaming a new file over it",
                     reading->path);
}

static void free_read(void *context)
{
    struct file_read *reading = context;
    secret_unref(reading->bytes);
    mem_free(reading->path);
    mem_free(reading);
}

static void on_read(void *context)
{
    struct file_read *reading = context;
    struct async_op *op = reading->op;

    op->value = TAKE(reading->bytes);
    op->err = reading->err;
    op->lifetime = (struct lifetime){SOURCE_LOCAL_FRESH, SOURCE_LOCAL_VALID};
    enum async_status failure = reading->is_missing ? ASYNC_ABSENT : ASYNC_FAILED;
    free_read(reading);
    async_finish(op, op->value ? ASYNC_OK : failure);
}

/* A read cannot be interrupted, and may never end. */
static void cancel_read(void *context)
{
    struct file_read *reading = context;
    work_detach(reading->work, free_read);
}

static void fetch_file(struct sources *sources, struct source_job *job)
{
    size_t limit = job->source.kind == SOURCE_DOTENV ? DOTENV_SIZE_MAX : SOURCE_SIZE_MAX;
    struct file_read *reading = NEW(struct file_read);
    struct error err;

    *reading = (struct file_read){mem_strdup(job->source.where), limit, job->waits_for_writer,
                                  .op = &job->raw};
    job->raw.cancel = cancel_read;
    job->raw.job = reading;
    reading->work = work_start(sources->loop, read_on_thread, on_read, reading, &err);
    if (!reading->work) {
        error_format(&reading->err, "cannot read %s: %s", reading->path, err.text);
        on_read(reading);
    }
}

/* The other sources have files of their own. */

static void fetch_command(struct sources *sources, struct source_job *job)
{
    sources->commands = sources->commands ?: commands_new(sources->loop);
    commands_run(sources->commands, sources->policy, &job->source, SOURCE_SIZE_MAX, &job->raw);
}

static void fetch_stored(struct sources *sources, struct source_job *job)
{
    store_get(sources->store, job->source.where, &job->raw);
}

static void fetch_from_vault(struct sources *sources, struct source_job *job)
{
    vault_read(sources->vault, job->source.where, job->source.field, &job->raw);
}

static const struct source_driver {
    void (*fetch)(struct sources *sources, struct source_job *job);
    enum normalize_checks checks; /* CHECK_SYNTAX if it has no quoting of its own */
    bool is_external;
} drivers[SOURCE_KIND_COUNT] = {
    [SOURCE_ENV] = {fetch_env, CHECK_SYNTAX},
    [SOURCE_FILE] = {fetch_file, CHECK_SYNTAX},
    [SOURCE_DOTENV] = {fetch_file, CHECK_CHARACTERS},
    [SOURCE_JSON] = {fetch_file, CHECK_CHARACTERS},
    [SOURCE_STORE] = {fetch_stored, CHECK_CHARACTERS},
    [SOURCE_COMMAND] = {fetch_command, CHECK_SYNTAX, .is_external = true},
    [SOURCE_VAULT] = {fetch_from_vault, CHECK_CHARACTERS, .is_external = true},
};

bool source_is_external(const struct source *source)
{
    return drivers[source->kind].is_external;
}

bool source_is_local(const struct policy *policy, const struct source *source)
{
    const struct store_settings *store = &policy->store;
    if (source->kind != SOURCE_STORE)
        return !source_is_external(source);
    return store->lock == STORE_LOCK_DEFAULT ||
           (store->lock == STORE_LOCK_KEY && !source_is_external(&store->source));
}

/* Turns the source's bytes into the caller's secret. */
static bool extract(const struct source_job *job, struct async_op *op, struct error *err)
{
    const struct source *source = &job->source;
    unsigned line = 0;
    AUTO_SECRET struct secret *raw =
        source->kind == SOURCE_DOTENV
            ? dotenv_source_find(source, job->raw.value, &line, &op->is_mistyped, err)
            : secret_ref(job->raw.value);

    TRY(raw);
    op->value = normalize_secret(raw, job->use, drivers[source->kind].checks, err);
    if (op->value)
        return true;
    op->is_mistyped = !normalize_is_blank(raw);
    if (line)
        return FAIL_WITHIN(err, "%s:%u: %s", source->where, line, source->field);
    AUTO_FREE char *description = source_describe(source);
    return FAIL_WITHIN(err, "%s", description);
}

static void free_job(void *context)
{
    struct source_job *job = context;
    async_clear(&job->raw);
    source_free(&job->source);
    mem_free(job);
}

static void on_fetched(void *context)
{
    struct source_job *job = context;
    const struct source *source = &job->source;
    struct async_op *op = job->op;
    enum async_status status = job->raw.status;

    op->lifetime = job->raw.lifetime;
    op->err = job->raw.err;
    if (status == ASYNC_OK && source->kind == SOURCE_JSON) {
        AUTO_SECRET struct secret *file = TAKE(job->raw.value);
        status = json_source_find(source, file, &job->raw.value, &op->lifetime, &op->err);
    } else if (status == ASYNC_ABSENT && source_is_file(source)) {
        /* A logout takes effect at once. Another file may only be on its way to being replaced. */
        status = source->login.name ? ASYNC_REFUSED : ASYNC_FAILED;
        if (source->login.name)
            source_fail_login(&source->login, "has ended", &op->err);
    } else if (status == ASYNC_FAILED && source->kind == SOURCE_COMMAND && source->login.name) {
        error_format(&op->err,
                     "%s cannot be read: %s. If it has ended, run `%s` outside the sandbox",
                     source->login.name, job->raw.err.text, source->login.renew);
    }
    if (status == ASYNC_OK && !extract(job, op, &op->err))
        status = ASYNC_FAILED;
    free_job(job);
    async_finish(op, status);
}

static void start(struct sources *sources, const struct source *source, enum source_use use,
                  bool waits_for_writer, struct async_op *op)
{
    struct source_job *job = NEW(struct source_job);
    source_copy(&job->source, source);
    job->use = use;
    job->waits_for_writer = waits_for_writer;
    job->op = op;
    op->cancel = free_job;
    op->job = job;
    async_begin(&job->raw, sources->loop, on_fetched, job);
    drivers[source->kind].fetch(sources, job);
}

void source_fetch(struct sources *sources, const struct source *source, enum source_use use,
                  struct async_op *op)
{
    start(sources, source, use, false, op);
}

void source_refetch(struct sources *sources, const struct source *source, enum source_use use,
                    struct async_op *op)
{
    start(sources, source, use, true, op);
}

bool source_fetch_now(struct sources *sources, const struct source *source, enum source_use use,
                      struct async_op *op, struct error *err)
{
    source_fetch(sources, source, use, async_begin(op, sources->loop, NULL, NULL));
    return async_wait(op, err);
}

static void fetch_for_backend(void *sources, const struct source *source, enum source_use use,
                              struct async_op *op)
{
    source_fetch(sources, source, use, op);
}

struct sources *sources_new(struct event_base *loop, const char *state)
{
    struct sources *sources = NEW(struct sources);
    struct source_reader reader = {fetch_for_backend, sources};

    *sources = (struct sources){loop, state, .http = http_new(loop)};
    sources->vault = vault_new(loop, sources->http, reader);
    sources->store = store_new(loop, state, sources->vault, reader);
    return sources;
}

void sources_configure(struct sources *sources, const struct policy *policy, struct span trust,
                       struct span roots)
{
    /* Vault comes first: it revokes a token by the network settings that reach the old Vault. */
    vault_configure(sources->vault, &policy->vault);
    http_configure(sources->http, policy, trust, roots);
    store_configure(sources->store, &policy->store);
    sources->policy = policy;
}

void sources_free(struct sources *sources)
{
    if (!sources)
        return;
    /* Vault's token may come from the store, and the store's key from Vault. */
    vault_stop(sources->vault);
    store_free(sources->store);
    vault_free(sources->vault);
    commands_free(sources->commands);
    http_free(sources->http);
    mem_free(sources);
}
