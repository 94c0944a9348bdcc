#include "broker/session/storage.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/file.h"
#include "common/json.h"
#include "common/log.h"
#include "common/table.h"
#include "common/work.h"

#define SUFFIX ".json"
#define FILE_SIZE_MAX (16 * MIB)

/* In memory. The live sessions are the only copy, so there is nothing more to do. */

static bool memory_load_all(struct storage *storage, storage_load_fn *load, void *context,
                            struct error *err)
{
    (void)storage, (void)load, (void)context, (void)err;
    return true;
}

static bool memory_save(struct storage *storage, const char *id, const json_t *record,
                        struct error *err)
{
    (void)storage, (void)id, (void)record, (void)err;
    return true;
}

static void memory_await(struct storage *storage, const char *id, storage_done_fn *done,
                         void *context)
{
    (void)storage, (void)id;
    done(context, true);
}

static bool memory_remove(struct storage *storage, const char *id, struct error *err)
{
    return memory_save(storage, id, NULL, err);
}

static void memory_free(struct storage *storage)
{
    (void)storage;
}

struct storage *storage_in_memory(void)
{
    static struct storage memory = {memory_load_all, memory_save,   memory_save,
                                    memory_await,    memory_remove, memory_free};
    return &memory;
}

/* In files. */

struct file_storage {
    struct storage storage;
    struct event_base *loop;
    char *directory;
    struct table syncs; /* by session id */
};

struct sync_waiter {
    storage_done_fn *done;
    void *context;
    uint64_t save; /* the last one that it waits for */
};

/*
 * Takes one session's asynchronous saves to the disk. They are numbered, and one thread at a time
 * syncs all that were written before it started, however many the session makes.
 */
struct session_sync {
    const struct file_storage *files;
    char *id;
    uint64_t written, syncing;
    struct work *thread; /* or NULL */
    bool has_failed;     /* the last sync has; only the thread may touch this while it runs */
    struct sync_waiter *waiters;
    size_t waiter_count;
};

static struct file_storage *files_of(struct storage *storage)
{
    return (struct file_storage *)storage;
}

static char *path_of_record(const struct file_storage *files, const char *id)
{
    return mem_format("%s/%s" SUFFIX, files->directory, id);
}

static bool write_record(typeof(file_replace) *replace, const struct file_storage *files,
                         const char *id, const json_t *record, struct error *err)
{
    AUTO_FREE char *path = path_of_record(files, id);
    AUTO_FREE char *json = json_dumps(record, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (!json)
        return FAIL(err, "cannot save the session: the path of its directory is not UTF-8");
    AUTO_FREE char *line = mem_format("%s\n", json);
    return replace(path, span_of(line), 0600, err);
}

static bool unlink_record(const struct file_storage *files, const char *id, struct error *err)
{
    AUTO_FREE char *path = path_of_record(files, id);
    if (unlink(path) < 0 && errno != ENOENT)
        return FAIL_ERRNO(err, "remove %s before Postern restarts; it cannot", path);

    /* P4: without this, a power cut could bring the session back. */
    AUTO_FD int directory = open(files->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (directory >= 0 && fsync(directory) == 0) ||
           FAIL_ERRNO(err, "cannot sync the removal of %s", path);
}

/* Runs on the thread. A file that cannot be synced is removed, since an older one allows more. */
static void sync_or_remove(void *context)
{
    struct session_sync *sync = context;
    AUTO_FREE char *path = path_of_record(sync->files, sync->id);
    struct error err;

    sync->has_failed = false;
    if (file_sync(path, &err))
        return;
    if (access(path, F_OK) == 0)
        log_line("session %s will not survive a restart: %s", sync->id, err.text);
    sync->has_failed = !unlink_record(sync->files, sync->id, &err);
    if (sync->has_failed)
        log_line("%s", err.text);
}

static void answer_waiters(struct session_sync *sync)
{
    size_t left = 0;
    for (size_t i = 0; i < sync->waiter_count; i++) {
        struct sync_waiter waiter = sync->waiters[i];
        if (waiter.save <= sync->syncing)
            waiter.done(waiter.context, !sync->has_failed);
        else
            sync->waiters[left++] = waiter;
    }
    sync->waiter_count = left;
}

static void sync_on_loop(struct session_sync *sync)
{
    sync->syncing = sync->written;
    sync_or_remove(sync);
    answer_waiters(sync);
}

static void start_next_sync(void *context)
{
    struct session_sync *sync = context;
    struct error ignored;

    sync->thread = NULL;
    answer_waiters(sync);
    if (sync->syncing == sync->written)
        return;
    sync->syncing = sync->written;
    sync->thread = work_start(sync->files->loop, sync_or_remove, start_next_sync, sync, &ignored);
    if (!sync->thread)
        sync_on_loop(sync);
}

static void finish_sync(void *context)
{
    struct session_sync *sync = context;
    work_abandon(sync->thread);
    answer_waiters(sync);
    if (sync->syncing != sync->written)
        sync_on_loop(sync);
    mem_free(sync->waiters);
    mem_free(sync->id);
    mem_free(sync);
}

static bool files_save(struct storage *storage, const char *id, const json_t *record,
                       struct error *err)
{
    return write_record(file_replace, files_of(storage), id, record, err);
}

static bool files_save_async(struct storage *storage, const char *id, const json_t *record,
                             struct error *err)
{
    struct file_storage *files = files_of(storage);
    TRY(write_record(file_replace_unsynced, files, id, record, err));

    struct session_sync *sync = table_get(&files->syncs, span_of(id));
    if (!sync) {
        sync = NEW(struct session_sync);
        *sync = (struct session_sync){files, mem_strdup(id)};
        table_put(&files->syncs, span_of(id), sync);
    }
    sync->written++;
    if (!sync->thread)
        start_next_sync(sync);
    return true;
}

static void files_await(struct storage *storage, const char *id, storage_done_fn *done,
                        void *context)
{
    struct session_sync *sync = table_get(&files_of(storage)->syncs, span_of(id));
    if (sync && sync->thread && sync->waiter_count < STORAGE_WAITERS_MAX)
        *APPEND(sync->waiters, sync->waiter_count) =
            (struct sync_waiter){done, context, sync->written};
    else
        done(context, !sync || (!sync->thread && !sync->has_failed));
}

static bool files_remove(struct storage *storage, const char *id, struct error *err)
{
    struct file_storage *files = files_of(storage);
    bool is_removed = unlink_record(files, id, err);
    struct session_sync *sync = table_remove(&files->syncs, span_of(id));
    if (sync)
        finish_sync(sync);
    return is_removed;
}

static bool load_record(const struct file_storage *files, const char *id, storage_load_fn *load,
                        void *context, struct error *err)
{
    AUTO_FREE char *path = path_of_record(files, id);
    AUTO_BUF struct buf text = {0};
    TRY(file_read(path, FILE_SIZE_MAX, &text, err));
    json_auto_t *record = json_read(buf_span(&text), err);
    return record && load(context, id, record, err);
}

static bool files_load_all(struct storage *storage, storage_load_fn *load, void *context,
                           struct error *err)
{
    const struct file_storage *files = files_of(storage);
    DIR *directory = opendir(files->directory);
    if (!directory)
        return FAIL_ERRNO(err, "cannot read the sessions in %s", files->directory);

    for (const struct dirent *entry; (entry = readdir(directory));) {
        struct span name = span_of(entry->d_name);
        AUTO_FREE char *id = span_dup(span_take(&name, SESSION_ID_LENGTH));
        struct error cause;
        if (span_equal(name, SPAN(SUFFIX)) && !load_record(files, id, load, context, &cause))
            log_line("session %s is not restored: %s; fix that and restart, or remove %s/%s", id,
                     cause.text, files->directory, entry->d_name);
    }
    closedir(directory);
    return true;
}

static void files_free(struct storage *storage)
{
    struct file_storage *files = files_of(storage);
    table_free(&files->syncs, finish_sync);
    mem_free(files->directory);
    mem_free(files);
}

struct storage *storage_in_files(struct event_base *loop, const char *directory)
{
    struct file_storage *files = NEW(struct file_storage);
    files->storage = (struct storage){files_load_all, files_save,   files_save_async,
                                      files_await,    files_remove, files_free};
    files->loop = loop;
    files->directory = mem_strdup(directory);
    return &files->storage;
}
