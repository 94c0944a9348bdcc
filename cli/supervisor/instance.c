#include "cli/supervisor/instance.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/random.h"
#include "sandbox/files/tree.h"

#define LOCK_TIMEOUT (10 * CLOCK_SECOND)
#define LOCK_RETRY_MS 5
#define OPEN_DIRECTORIES_MAX 8

static bool make_private_directory(const char *path, struct error *err)
{
    struct stat status;
    TRY(file_make_directory(path, STATE_DIRECTORY_MODE, err));
    if (stat(path, &status) < 0)
        return FAIL_ERRNO(err, "cannot use %s", path);
    if (status.st_uid != geteuid())
        return FAIL(err, "%s belongs to another user; give --state a directory of your own", path);
    if (status.st_mode & (S_IWGRP | S_IWOTH))
        return FAIL(err,
                    "others can write to %s; `chmod go-w` it, or give --state a directory of "
                    "your own",
                    path);
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

/* A directory that cannot be removed does no harm, and the next instance tries again. */
static void remove_instance_directory(const char *state, const char *id)
{
    AUTO_FREE char *path = state_instance_path(state, id, NULL);
    nftw(path, remove_entry, OPEN_DIRECTORIES_MAX, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static void remove_dead(const char *state, const char *instances)
{
    AUTO_DIR DIR *directory = opendir(instances);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        if (state_is_id(entry->d_name) && !state_is_live(state, entry->d_name))
            remove_instance_directory(state, entry->d_name);
    }
}

/* Opens `path` into `*fd` and locks it, waiting a while for whoever holds it. */
static bool lock(int *fd, const char *path, int flags, struct error *err)
{
    int64_t deadline = clock_steady() + LOCK_TIMEOUT;
    *fd = open(path, flags | O_CLOEXEC, 0600);
    if (*fd < 0)
        return FAIL_ERRNO(err, "cannot open %s", path);
    while (flock(*fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return FAIL_ERRNO(err, "cannot lock %s", path);
        if (clock_steady() > deadline)
            return FAIL(err, "another process keeps %s locked; stop it and try again", path);
        poll(NULL, 0, LOCK_RETRY_MS);
    }
    return true;
}

/* Instances start one at a time. Otherwise a new directory, not yet locked, would look dead. */
static bool lock_instances(int *start_lock, const char *state, struct error *err)
{
    AUTO_FREE char *instances = state_path(state, STATE_INSTANCES);
    return lock(start_lock, instances, O_RDONLY | O_DIRECTORY, err);
}

static bool make_instance_directory(struct instance *instance, struct error *err)
{
    const char *state = instance->state;
    AUTO_FREE char *instances = state_path(state, STATE_INSTANCES);
    AUTO_FREE char *path = state_instance_path(state, instance->id, STATE_INSTANCE_LOCK);
    AUTO_FD int start_lock = -1;

    TRY(make_private_directory(state, err) && make_private_directory(instances, err));
    TRY(lock_instances(&start_lock, state, err));
    remove_dead(state, instances);
    TRY(state_make_instance(state, instance->id, err));
    return lock(&instance->lock, path, O_RDWR | O_CREAT | O_EXCL, err);
}

struct instance *instance_open(const char *state, struct error *err)
{
    struct instance *instance = NEW(struct instance);
    instance->state = mem_strdup(state);
    instance->lock = instance->serve_lock = -1;
    random_hex(instance->id, STATE_ID_LENGTH);

    if (!make_instance_directory(instance, err))
        instance_close(&instance);
    return instance;
}

void instance_end(struct instance *instance)
{
    if (!instance || instance->lock < 0)
        return;
    remove_instance_directory(instance->state, instance->id);
    file_close(&instance->lock);
}

void instance_close(struct instance **instance)
{
    struct instance *closing = TAKE(*instance);
    if (!closing)
        return;
    instance_end(closing);
    file_close(&closing->serve_lock);
    mem_free(closing->state);
    mem_free(closing);
}

bool instance_find_serve(const char *state, char id[STATE_ID_LENGTH + 1])
{
    AUTO_FREE char *path = state_path(state, STATE_SERVE_LOCK);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    id[STATE_ID_LENGTH] = '\0';
    return fd >= 0 && read(fd, id, STATE_ID_LENGTH) == STATE_ID_LENGTH && state_is_live(state, id);
}

bool instance_claim_serve(struct instance *instance, struct error *err)
{
    AUTO_FREE char *path = state_path(instance->state, STATE_SERVE_LOCK);
    AUTO_FD int start_lock = -1;
    char other[STATE_ID_LENGTH + 1];

    TRY(lock_instances(&start_lock, instance->state, err));
    if (instance_find_serve(instance->state, other))
        return FAIL(err,
                    "`postern serve` is already running for %s (instance %s); stop it, or "
                    "give this one another --state",
                    instance->state, other);
    /* The broker of a `serve` that was killed holds this until it has sealed its log. */
    TRY(lock(&instance->serve_lock, path, O_RDWR | O_CREAT, err));
    return file_write_fd(instance->serve_lock, span_of(instance->id), err) ||
           FAIL_WITHIN(err, "cannot write %s", path);
}
