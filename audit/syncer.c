#include "audit/syncer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <unistd.h>

#include "audit/chain.h"
#include "common/file.h"
#include "common/state.h"
#include "common/thread.h"

struct sync_job {
    TAILQ_ENTRY(sync_job) link;
    uint64_t file;
    int log_fd, seal_fd;
    struct buf seal;
};

struct syncer {
    pthread_t thread;
    pthread_mutex_t lock; /* of `jobs` and `stopping` */
    pthread_cond_t changed;
    TAILQ_HEAD(jobs, sync_job) jobs;
    bool stopping;
    atomic_int failure;

    /* Only the thread uses these. */
    char *state;
    uint64_t named_file; /* the last file whose directory entry is synced */
};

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
static bool run_job(struct syncer *syncer, struct sync_job *job)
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

static void *run(void *argument)
{
    struct syncer *syncer = argument;
    for (struct sync_job *job; (job = wait_for_job(syncer)); free_job(job)) {
        if (!run_job(syncer, job))
            syncer->failure = errno;
    }
    return NULL;
}

struct syncer *syncer_start(const char *state, struct error *err)
{
    struct syncer *syncer = NEW(struct syncer);
    *syncer = (struct syncer){.lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .state = mem_strdup(state)};
    TAILQ_INIT(&syncer->jobs);

    int failure = thread_start(&syncer->thread, run, syncer);
    if (!failure)
        return syncer;

    error_format(err, "cannot start the thread that syncs the audit log: %s", strerror(failure));
    mem_free(syncer->state);
    mem_free(syncer);
    return NULL;
}

bool syncer_request(struct syncer *syncer, uint64_t file, int log_fd, int seal_fd, struct span seal)
{
    struct sync_job *job = NEW(struct sync_job);
    job->file = file;
    job->log_fd = fcntl(log_fd, F_DUPFD_CLOEXEC, 0);
    job->seal_fd = fcntl(seal_fd, F_DUPFD_CLOEXEC, 0);
    buf_add(&job->seal, seal);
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

int syncer_take_failure(struct syncer *syncer)
{
    return atomic_exchange(&syncer->failure, 0);
}

int syncer_stop(struct syncer *syncer)
{
    if (!syncer)
        return 0;
    pthread_mutex_lock(&syncer->lock);
    syncer->stopping = true;
    pthread_cond_signal(&syncer->changed);
    pthread_mutex_unlock(&syncer->lock);
    pthread_join(syncer->thread, NULL);

    int failure = syncer_take_failure(syncer);
    mem_free(syncer->state);
    mem_free(syncer);
    return failure;
}
