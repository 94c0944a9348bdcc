#include "broker/secrets/sources/file_source.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/work.h"

/* A file counts as being written for this long after a change, or while its writer has it open. */
#define WRITE_PAUSE 200
#define WRITE_TIME_MAX (10 * CLOCK_SECOND)
/* How long a file is left unopened after it was replaced. */
#define REPLACE_PAUSE 150
#define POLL_MICROSECONDS 50000

struct file_read {
    char *path;
    size_t limit;
    bool waits_for_writer;
    struct work *work;
    struct async_op *op;

    /* The thread writes only these. */
    struct secret *bytes;
    struct error err;
};

static int64_t age_of(struct timespec time)
{
    return clock_wall() - (time.tv_sec * CLOCK_SECOND + time.tv_nsec / 1000000);
}

/*
 * P8: a run's launcher takes a moment to hide a file that was replaced. It would take our read in
 * that moment for the agent's, and freeze the run.
 */
static bool was_just_replaced(const char *path)
{
    struct stat status;
    REQUIRE(stat(path, &status) == 0);
    int64_t age = age_of(status.st_ctim);
    return age >= 0 && age < REPLACE_PAUSE;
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

/* Sets `job->bytes`, unless the file should be read again in a moment. */
static bool try_read(struct file_read *job, struct error *err)
{
    if (job->waits_for_writer && was_just_replaced(job->path))
        return true;

    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    AUTO_FD int fd = open(job->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    AUTO_BUF struct buf bytes = {0};
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return FAIL_ERRNO(err, "cannot read %s", job->path);
    if (!S_ISREG(status.st_mode))
        return FAIL(err, "%s is not an ordinary file; name a file that holds the secret",
                    job->path);
    if (!file_read_fd(fd, job->limit, &bytes, err))
        return FAIL_WITHIN(err, "cannot read %s", job->path);
    if (!job->waits_for_writer || !is_being_written(fd))
        job->bytes = secret_new_unlocked(buf_span(&bytes));
    return true;
}

static void read_on_thread(void *context)
{
    struct file_read *job = context;
    int64_t deadline = clock_steady() + WRITE_TIME_MAX + CLOCK_SECOND;

    while (try_read(job, &job->err) && !job->bytes) {
        if (clock_steady() > deadline) {
            error_format(&job->err,
                         "%s keeps changing; write a new file and rename it over this one",
                         job->path);
            return;
        }
        usleep(POLL_MICROSECONDS);
    }
}

static void free_read(void *context)
{
    struct file_read *job = context;
    secret_unref(job->bytes);
    mem_free(job->path);
    mem_free(job);
}

static void on_read(void *context)
{
    struct file_read *job = context;
    struct async_op *op = job->op;

    op->value = TAKE(job->bytes);
    op->err = job->err;
    op->lifetime = (struct lifetime){SOURCE_LOCAL_FRESH, SOURCE_LOCAL_VALID};
    free_read(job);
    async_finish(op, op->value ? ASYNC_OK : ASYNC_FAILED);
}

/* A read cannot be interrupted, and may never end. */
static void cancel_read(void *context)
{
    struct file_read *job = context;
    work_detach(job->work, free_read);
}

void file_source_read(struct event_base *loop, const char *path, size_t limit,
                      bool waits_for_writer, struct async_op *op)
{
    struct file_read *job = NEW(struct file_read);
    struct error err;

    *job = (struct file_read){mem_strdup(path), limit, waits_for_writer, .op = op};
    op->cancel = cancel_read;
    op->job = job;
    job->work = work_start(loop, read_on_thread, on_read, job, &err);
    if (!job->work) {
        error_format(&job->err, "cannot read %s: %s", path, err.text);
        on_read(job);
    }
}

static bool is_not_key_char(char c)
{
    return !dotenv_is_key_char(c);
}

/* Whether a line that sets nothing was meant to set `key`, as `set KEY=VALUE` or `KEY VALUE` is. */
static bool is_attempt_at(struct span head, struct span key)
{
    for (int words = 0; words < 2 && !span_contains(head, '#'); words++) {
        span_take_while(&head, is_not_key_char);
        if (span_equal(span_take_while(&head, dotenv_is_key_char), key))
            return true;
    }
    return false;
}

bool file_source_find_key(const struct source *source, struct span file, struct buf *value,
                          unsigned *line, bool *is_mistyped, struct error *err)
{
    AUTO_DOTENV struct dotenv dotenv = {0};
    struct span key = span_of(source->field);

    *line = 0;
    *is_mistyped = !dotenv_open(&dotenv, file, err);
    if (*is_mistyped)
        return FAIL_WITHIN(err, "%s", source->where);
    while (dotenv_next(&dotenv)) {
        const char *mistake = dotenv.problem;
        /* A mistyped line must not leave an earlier value in force, but a remark may. */
        if (is_attempt_at(dotenv.head, key) && (!*line || span_ends_with(dotenv.head, SPAN("="))))
            mistake = mistake ?: "this line is not KEY=VALUE; write it so";
        else if (!span_equal(dotenv.key, key))
            continue;
        buf_clear(value);
        buf_add(value, buf_span(&dotenv.value));
        *line = dotenv.line;
        *is_mistyped = mistake != NULL;
        if (mistake)
            error_format(err, "%s:%u: %s: %s", source->where, *line, source->field, mistake);
    }
    if (!*line)
        return FAIL(err, "%s does not set %s; add a line like %s=VALUE", source->where,
                    source->field, source->field);
    return !*is_mistyped;
}
