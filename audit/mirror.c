#include "audit/mirror.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "audit/log_files.h"
#include "common/log.h"
#include "common/work.h"

#define STOP_TIMEOUT_SECONDS 2

struct log_position {
    uint64_t file, size;
};

struct mirror {
    pthread_t thread;
    pthread_mutex_t lock; /* of `end` and `stopping` */
    pthread_cond_t changed;
    struct log_position end;
    bool stopping;

    /* Only the thread uses these. */
    char *logs, *chain;
    int fd;
    uint64_t file;
    struct audit_lines lines;
    struct buf batch;
    bool is_in_gap; /* records are missing, and that has been logged */
};

/* Another process that shares the descriptor may have set O_NONBLOCK on it. */
static bool write_batch(struct mirror *self)
{
    while (buf_len(&self->batch)) {
        ssize_t written = write(self->fd, buf_bytes(&self->batch), buf_len(&self->batch));
        if (written >= 0) {
            buf_consume(&self->batch, (size_t)written);
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){self->fd, POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            log_line("cannot write to standard output: %s; until Postern restarts, audit records "
                     "go only to %s",
                     strerror(errno), self->logs);
            return false;
        }
    }
    return true;
}

/* A pipe keeps each write of up to PIPE_BUF together, so another writer's lines split no record. */
static bool copy_up_to(struct mirror *self, uint64_t size)
{
    enum audit_read_result got = AUDIT_LINE;
    struct span line;
    struct error err;

    while (self->lines.offset < size &&
           (got = audit_lines_next(&self->lines, &line, &err)) == AUDIT_LINE) {
        REQUIRE(buf_len(&self->batch) + line.len < PIPE_BUF || write_batch(self));
        buf_add(&self->batch, line);
        buf_add_byte(&self->batch, '\n');
    }
    /* The writer may yet truncate the bytes beyond `size`. */
    buf_clear(&self->lines.ahead);
    if (got == AUDIT_BROKEN && !self->is_in_gap)
        log_line("%s; standard output lacks those audit records, as its reader is too slow or the "
                 "file was removed",
                 err.text);
    self->is_in_gap = got == AUDIT_BROKEN;
    return write_batch(self);
}

static void switch_file(struct mirror *self, uint64_t file)
{
    audit_lines_free(&self->lines);
    self->file = file;
    self->lines.path = chain_file_path(self->logs, self->chain, file);
}

/* False once it is time to stop. */
static bool wait_for_more(struct mirror *self, struct log_position *end)
{
    pthread_mutex_lock(&self->lock);
    bool has_more;
    while (!(has_more = memcmp(end, &self->end, sizeof *end) != 0) && !self->stopping)
        pthread_cond_wait(&self->changed, &self->lock);
    *end = self->end;
    pthread_mutex_unlock(&self->lock);
    return has_more;
}

static bool copy_all(struct mirror *self, struct log_position end)
{
    for (; self->file < end.file; switch_file(self, self->file + 1))
        REQUIRE(copy_up_to(self, UINT64_MAX));
    return copy_up_to(self, end.size);
}

static void *run(void *context)
{
    struct log_position end = {0};
    while (wait_for_more(context, &end) && copy_all(context, end))
        continue;
    return NULL;
}

static void free_mirror(struct mirror *self)
{
    audit_lines_free(&self->lines);
    buf_free(&self->batch);
    mem_free(self->logs);
    mem_free(self->chain);
    mem_free(self);
}

struct mirror *mirror_start(const char *logs, const char *chain, uint64_t file, int fd,
                            struct error *err)
{
    struct mirror *self = NEW(struct mirror);
    *self = (struct mirror){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER,
                            .logs = mem_strdup(logs),
                            .chain = mem_strdup(chain),
                            .fd = fd};
    switch_file(self, file);
    int failure = thread_start(&self->thread, run, self);
    if (!failure)
        return self;
    error_format(err, "cannot start the thread for audit.stdout: %s", strerror(failure));
    free_mirror(self);
    return NULL;
}

void mirror_advance(struct mirror *self, uint64_t file, uint64_t size)
{
    pthread_mutex_lock(&self->lock);
    self->end = (struct log_position){file, size};
    pthread_mutex_unlock(&self->lock);
    pthread_cond_signal(&self->changed);
}

void mirror_stop(struct mirror *self)
{
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_mutex_unlock(&self->lock);
    pthread_cond_signal(&self->changed);

    struct timespec deadline = {0};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += STOP_TIMEOUT_SECONDS;
    if (pthread_timedjoin_np(self->thread, NULL, &deadline) == 0) {
        free_mirror(self);
        return;
    }
    /* The thread is stuck in a write, and ends with the process. */
    pthread_detach(self->thread);
    log_line(
        "standard output lacks the last audit records, as its reader is behind; they are in %s",
        self->logs);
}
