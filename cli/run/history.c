#include "cli/run/history.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/client/broker_command.h"
#include "cli/cmdline/document.h"
#include "common/clock.h"
#include "common/digest.h"
#include "common/encode.h"
#include "common/log.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_run.h"

#define OBJECTS_PER_STEP 4096
#define STEP_SECONDS_MAX 600
/* Of object names, one to a line: six million of them. */
#define LISTING_MAX (256 * MIB)
/* A search that takes longer than this prints a notice. */
#define NOTICE_DELAY (2 * CLOCK_SECOND)
#define FINGERPRINT_SIZE 8
#define CACHE_FORMAT "postern-history 1\n"

/* A cache file is this, and then the first 64 bits of each clean object's name, sorted. */
struct cache_head {
    char format[24];
    char fingerprint[FINGERPRINT_SIZE]; /* of the secrets */
    int64_t changed_at;                 /* as objects_changed_at gave it before the search */
};

struct object_store {
    const char *git_dir;
    char *cache_path;
    struct buf cache;
    struct buf unsearched; /* the names of the objects to search, one to a line */
};

struct history_scan {
    const struct history_options *options;
    char *directory; /* of the caches */
    struct broker_command searcher;
    int channel;
    char fingerprint[FINGERPRINT_SIZE];
    struct object_store *stores;
    size_t store_count;
    const char *current; /* the git directory that is being read */
    int64_t started_at;
    bool has_logged, is_abandoned;
};

static int64_t change_time(int directory, const char *name)
{
    struct stat status;
    return fstatat(directory, name, &status, 0) < 0
               ? 0
               : status.st_ctim.tv_sec * INT64_C(1000000000) + status.st_ctim.tv_nsec;
}

/* When an object was last added or removed, in nanoseconds; 0 if unknown; -1 with no objects. */
static int64_t objects_changed_at(const char *git_dir)
{
    AUTO_FREE char *path = path_join(git_dir, "objects");
    AUTO_DIR DIR *entries = opendir(path);
    if (!entries)
        return -1;

    int64_t latest = 0;
    bool has_objects = false;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        if (strcmp(entry->d_name, "..") != 0)
            latest = MAX(latest, change_time(dirfd(entries), entry->d_name));
        has_objects = has_objects ||
                      (entry->d_name[0] != '.' && !tree_is_empty(dirfd(entries), entry->d_name));
    }
    bool has_alternates = change_time(dirfd(entries), "info/alternates") != 0;
    /* A file system's clock is coarse, so a change just now might be followed by an unseen one. */
    bool is_recent = clock_wall() - latest / 1000000 < CLOCK_SECOND / 10;
    return !has_objects ? -1 : has_alternates || is_recent ? 0 : latest;
}

/* A repository has up to 16 caches, so runs with different secrets rarely evict each other. */
static char *cache_path(const struct history_scan *self, const char *git_dir)
{
    const struct digest digest = digest_of(span_of(git_dir));
    AUTO_FREE char *name = digest_to_hex(&digest);
    return mem_format("%s/%.32s.%c", self->directory, name, self->fingerprint[0]);
}

static uint64_t name_prefix(struct span name)
{
    uint64_t prefix = 0;
    for (size_t i = 0; i < MIN(name.len, 2 * sizeof prefix); i++)
        prefix = prefix << 4 | (uint64_t)(hex_value(name.ptr[i]) & 15);
    return prefix;
}

static int compare_prefixes(const void *a, const void *b)
{
    uint64_t first, second;
    memcpy(&first, a, sizeof first);
    memcpy(&second, b, sizeof second);
    return (first > second) - (first < second);
}

static bool should_continue(void *context)
{
    struct history_scan *self = context;
    if (!self->has_logged && clock_steady() - self->started_at > NOTICE_DELAY) {
        log_line("searching the history in %s for your secrets; later runs search only what is new",
                 self->current);
        self->has_logged = true;
    }
    self->is_abandoned |= !self->options->should_continue(self->options->context);
    return !self->is_abandoned;
}

/* Git does not check this file's type, and would wait for ever on a named pipe. */
static bool check_alternates(const char *git_dir, struct error *err)
{
    AUTO_FREE char *path = path_join(git_dir, "objects/info/alternates");
    struct stat status;
    return stat(path, &status) < 0 || S_ISREG(status.st_mode) ||
           FAIL(err, "%s is not a regular file", path);
}

/* An agent can take a repository's HEAD away, so git gets one of ours, as in a linked worktree. */
static bool make_directory(const struct history_scan *self, struct error *err)
{
    AUTO_FREE char *head = path_join(self->directory, "HEAD");
    return access(head, F_OK) == 0 ||
           (file_make_directory(self->directory, STATE_DIRECTORY_MODE, err) &&
            file_replace(head, SPAN("ref: refs/heads/none\n"), 0600, err));
}

/* Lists the objects that the old cache lacks, in pack order, and makes the new cache. */
static bool list_unsearched(struct history_scan *self, struct object_store *store,
                            struct span clean, struct error *err)
{
    AUTO_BUF struct buf names = {0};
    struct git_call call = {
        .repository = &(struct repository){NULL, self->directory, (char *)store->git_dir},
        .arguments = GIT_LIST("cat-file", "--batch-all-objects", "--unordered", "--buffer",
                              "--batch-check=%(objectname)"),
        .output_max = LISTING_MAX,
        .timeout_seconds = STEP_SECONDS_MAX,
        .goes_on = should_continue,
        .context = self,
    };
    self->current = store->git_dir;
    TRY(make_directory(self, err) && check_alternates(store->git_dir, err) &&
        git_run(&call, &names, err));

    size_t count = 0;
    for (struct span rest = buf_span(&names); rest.len; count++) {
        struct span name = span_take_until(&rest, '\n');
        uint64_t prefix = name_prefix(name);
        buf_add(&store->cache, span_make(&prefix, sizeof prefix));
        if (!bsearch(&prefix, clean.ptr, clean.len / sizeof prefix, sizeof prefix,
                     compare_prefixes))
            buf_printf(&store->unsearched, "%.*s\n", SPAN_ARGS(name));
    }
    qsort(buf_bytes(&store->cache) + sizeof(struct cache_head), count, sizeof(uint64_t),
          compare_prefixes);
    return true;
}

static bool add_store(struct history_scan *self, const char *git_dir, struct error *err)
{
    struct cache_head head = {CACHE_FORMAT, .changed_at = objects_changed_at(git_dir)};
    if (head.changed_at < 0)
        return true;
    memcpy(head.fingerprint, self->fingerprint, sizeof head.fingerprint);

    AUTO_FREE char *path = cache_path(self, git_dir);
    AUTO_BUF struct buf old = {0};
    struct span wanted = span_make(&head, sizeof head);
    struct error ignored;
    bool is_usable =
        file_read(path, LISTING_MAX, &old, &ignored) &&
        span_starts_with(buf_span(&old), span_head(wanted, offsetof(typeof(head), changed_at)));
    if (is_usable && head.changed_at && span_starts_with(buf_span(&old), wanted))
        return true;

    struct object_store *store = APPEND(self->stores, self->store_count);
    *store = (struct object_store){git_dir, TAKE(path)};
    buf_add(&store->cache, wanted);
    return list_unsearched(self, store,
                           is_usable ? span_skip(buf_span(&old), sizeof head) : SPAN(""), err);
}

static bool send_objects(struct history_scan *self, const struct object_store *store,
                         struct error *err)
{
    self->current = store->git_dir;
    for (struct span rest = buf_span(&store->unsearched); rest.len && should_continue(self);) {
        size_t line = span_find(rest, '\n') + 1;
        struct git_call call = {
            .repository = &(struct repository){NULL, self->directory, (char *)store->git_dir},
            .arguments = GIT_LIST("cat-file", "--batch", "--buffer"),
            .input = span_take(&rest, OBJECTS_PER_STEP * line),
            .output_fd = self->channel,
            .timeout_seconds = STEP_SECONDS_MAX,
            .goes_on = should_continue,
            .context = self,
        };
        TRY(git_run(&call, NULL, err));
    }
    return true;
}

static bool fail_to_search(const char *git_dir, struct error *err)
{
    const struct error cause = *err;
    return FAIL(err,
                "cannot search the history in %s for your secrets (%s); fix that, or keep the "
                "history from the agent with --hide",
                git_dir, cause.text);
}

static bool fail_with_secret(const struct history_scan *self, const json_t *found,
                             struct error *err)
{
    const char *object = document_text(found, "place");
    const struct object_store *store = self->stores;
    while (store < self->stores + self->store_count - 1 &&
           span_search(buf_span(&store->unsearched), span_of(object)) ==
               buf_len(&store->unsearched))
        store++;
    return FAIL(err,
                "the secret of credential \"%s\" is in the history in %s, where the agent could "
                "read it; see `git log --all --reflog --find-object=%.12s`. Change the secret, or "
                "keep the history from the agent with --hide",
                document_text(found, "name"), store->git_dir, object);
}

/* A cache that cannot be written costs only time. */
static void save_caches(const struct history_scan *self)
{
    struct error ignored;
    bool is_writable = true;
    for (size_t i = 0; is_writable && i < self->store_count; i++)
        is_writable = file_replace_unsynced(self->stores[i].cache_path,
                                            buf_span(&self->stores[i].cache), 0600, &ignored);
}

static bool start_searcher(struct history_scan *self, struct error *err)
{
    const struct run_settings *settings = self->options->settings;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel for the search of git's history");
    AUTO_FD int theirs = pair[1];
    self->channel = pair[0];
    const struct broker_request request = {"history",
                                           settings->state,
                                           settings->config,
                                           settings->document,
                                           .snapshot = settings->snapshot,
                                           .input = theirs};
    return broker_command_start(&self->searcher, &request, err);
}

static bool search_all(struct history_scan *self, const struct strlist *git_dirs, struct error *err)
{
    TRY(start_searcher(self, err));
    /* The searcher sends nothing if it has no secret to look for, or has failed. */
    bool has_secrets = TEMP_FAILURE_RETRY(recv(self->channel, self->fingerprint, FINGERPRINT_SIZE,
                                               MSG_WAITALL)) == FINGERPRINT_SIZE;
    for (size_t i = 0; has_secrets && i < git_dirs->count; i++) {
        if (!add_store(self, git_dirs->items[i], err))
            return self->is_abandoned || fail_to_search(git_dirs->items[i], err);
    }

    bool is_sent = true;
    for (size_t i = 0; is_sent && i < self->store_count; i++)
        is_sent = send_objects(self, &self->stores[i], err) ||
                  fail_to_search(self->stores[i].git_dir, err);
    if (self->is_abandoned)
        return true;
    file_close(&self->channel);

    struct error search_error;
    json_auto_t *outcome = broker_command_wait_json(&self->searcher, &search_error);
    const json_t *found = json_array_get(json_object_get(outcome, "found"), 0);
    if (found)
        return fail_with_secret(self, found, err);
    TRY(is_sent);
    if (!outcome)
        return FAIL(err, "the search of git's history for your secrets has failed: %s",
                    search_error.text);
    save_caches(self);
    return true;
}

static void add_if_shown(struct strlist *git_dirs, const struct plan *plan, const char *git_dir)
{
    AUTO_FREE char *objects = path_join(git_dir, "objects");
    if (plan_shows(plan, objects))
        STRLIST_ADD(git_dirs, git_dir);
}

static void list_git_dirs(struct strlist *git_dirs, const struct history_options *options)
{
    const struct strlist *found = &options->view->repositories;
    AUTO_REPOSITORY struct repository own = {0};
    for (size_t i = 0; i < found->count; i++)
        add_if_shown(git_dirs, options->plan, found->items[i]);
    if (repository_find(&own, options->plan->directory) && !strlist_has(git_dirs, own.common_dir))
        add_if_shown(git_dirs, options->plan, own.common_dir);
}

bool history_search(const struct history_options *options, struct error *err)
{
    AUTO_STRLIST struct strlist git_dirs = {0};
    if (options->settings->policy->credential_count)
        list_git_dirs(&git_dirs, options);
    if (git_dirs.count == 0)
        return true;
    AUTO_FREE char *directory = state_path(options->settings->state, STATE_HISTORY);
    struct history_scan self = {options, directory, .channel = -1, .started_at = clock_steady()};
    bool is_clean = search_all(&self, &git_dirs, err);

    broker_command_free(&self.searcher);
    file_close(&self.channel);
    for (size_t i = 0; i < self.store_count; i++) {
        mem_free(self.stores[i].cache_path);
        buf_free(&self.stores[i].cache);
        buf_free(&self.stores[i].unsearched);
    }
    mem_free(self.stores);
    return is_clean;
}
