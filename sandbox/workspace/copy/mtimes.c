#include "sandbox/workspace/copy/mtimes.h"

#include <elf.h>
#include <stdlib.h>
#include <unistd.h>

#include "sandbox/files/path.h"
#include "sandbox/files/path_set.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_run.h"
#include "sandbox/workspace/copy/baseline.h"

/* A file, and the time that it has in the copy or had in its backup. */
struct timed_file {
    const char *path;
    uint64_t modified;
};

struct timed_files {
    struct timed_file *items;
    size_t count;
};

static void free_list(struct timed_files *files)
{
    mem_free(files->items);
}

static bool set_time(const char *path, uint64_t modified)
{
    const char *name;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, path, &name);
    return parent >= 0 && tree_set_time(parent, name, modified);
}

static int compare_times(const void *a, const void *b)
{
    uint64_t left = ((const struct timed_file *)a)->modified;
    uint64_t right = ((const struct timed_file *)b)->modified;
    return (left > right) - (left < right);
}

/* Keeps the files in their order, a nanosecond apart, because one may be built from another. */
static void set_times_to_now(struct timed_files *files)
{
    /* The kernel stamps files with this clock, so no file that is written later can be older. */
    uint64_t now = version_now(CLOCK_REALTIME_COARSE);

    if (files->count)
        qsort(files->items, files->count, sizeof files->items[0], compare_times);
    for (size_t i = 0; i < files->count; i++) {
        now += i == 0 || files->items[i].modified > files->items[i - 1].modified;
        set_time(files->items[i].path, now);
    }
}

/* The untracked paths of one working tree. A directory stands for all its contents. */
struct untracked_paths {
    struct table paths;
    bool is_read;
};

struct output_checkout {
    struct repository repository;
    struct untracked_paths ignored, all;
};

static void clear_checkout(void *pointer)
{
    struct output_checkout *checkout = pointer;
    table_free(&checkout->ignored.paths, NULL);
    table_free(&checkout->all.paths, NULL);
}

static void read_untracked(struct output_checkout *checkout, struct untracked_paths *untracked,
                           const char *workspace)
{
    bool is_ignored = untracked == &checkout->ignored;
    const struct git_call call = {
        .repository = &checkout->repository,
        .arguments = GIT_LIST("-c", "core.fsmonitor=false", "ls-files", "-z", "--others",
                              "--directory", is_ignored ? "--ignored" : NULL, "--exclude-standard"),
        .reads_user_config = true,
    };
    AUTO_STRLIST struct strlist paths = {0};
    untracked->is_read = true;
    git_query_paths(&call, checkout->repository.top, &paths);
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        /* A project in an ignored directory still has sources. */
        if (!is_ignored || !path_is_within(workspace, path))
            table_put(&untracked->paths, span_of(path), untracked);
    }
}

static bool is_in(struct output_checkout *checkout, struct untracked_paths *untracked,
                  const char *workspace, const char *path)
{
    if (!untracked->is_read)
        read_untracked(checkout, untracked, workspace);
    return path_find_nearest(&untracked->paths, span_of(path));
}

static bool is_elf(const char *path)
{
    AUTO_FD int fd = tree_open(AT_FDCWD, path, O_RDONLY);
    char magic[SELFMAG];
    return fd >= 0 && read(fd, magic, SELFMAG) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

static bool is_output(struct repository_cache *checkouts, const char *workspace, const char *path)
{
    REQUIRE(!strstr(path, "/.git/"));
    AUTO_FREE char *directory = path_parent(path);
    struct output_checkout *checkout = repository_cache_find(checkouts, directory);
    if (!checkout)
        return is_elf(path);
    return is_in(checkout, &checkout->ignored, workspace, path) ||
           (is_elf(path) && is_in(checkout, &checkout->all, workspace, path));
}

/* A file without a digest is recognized by its time, so that time must not change. */
static bool may_get_new_time(const struct version *version)
{
    return version_has_contents(version) && version->has_digest;
}

void mtimes_begin_apply(const struct journal *journal)
{
    AUTO(free_list) struct timed_files files = {0};

    for (const struct apply_step *step = journal->steps; step < journal->steps + journal->count;
         step++) {
        if (may_get_new_time(&step->to))
            *APPEND(files.items, files.count) = (struct timed_file){step->path, step->to.modified};
    }
    set_times_to_now(&files);
}

/* Whether the agent may have built from another version, which it reverted or is not applied. */
static bool may_have_differed(const struct change *change)
{
    return !change->is_taken && !change->is_git && !change->is_hidden && !change->is_guarded &&
           S_ISREG(change->host.mode) && change->host.size <= VERSION_DIGEST_MAX &&
           change->copy.mode && (change->differs || change->copy.modified > change->host.modified);
}

void mtimes_end_apply(const struct journal *journal, const struct copy *copy,
                      const struct change_list *list)
{
    AUTO_REPOSITORY_CACHE struct repository_cache checkouts = {sizeof(struct output_checkout),
                                                               clear_checkout};
    uint64_t began = journal_time(copy, journal_count(copy));
    uint64_t newest = 0;

    for (const struct apply_step *step = journal->steps; step < journal->steps + journal->count;
         step++) {
        if (!may_get_new_time(&step->to) || !is_output(&checkouts, copy->workspace, step->path))
            continue;
        /* An output from the future would never be rebuilt. */
        uint64_t modified = MIN(step->to.modified, began - 1);
        set_time(step->path, modified);
        newest = MAX(newest, modified);
    }
    for (const struct change *change = list->items; change < list->items + list->count; change++) {
        if (newest && may_have_differed(change) && change->host.modified <= newest &&
            !is_output(&checkouts, copy->workspace, change->path))
            set_time(change->path, began);
    }
}

void mtimes_end_undo(const struct journal *journal, const struct copy *copy)
{
    AUTO_REPOSITORY_CACHE struct repository_cache checkouts = {sizeof(struct output_checkout),
                                                               clear_checkout};
    AUTO(free_list) struct timed_files sources = {0};
    AUTO_BASELINE struct baseline baseline = {0};
    struct error ignored;
    bool has_bases = baseline_load(&baseline, copy, &ignored);

    for (const struct apply_step *step = journal->steps; step < journal->steps + journal->count;
         step++) {
        const struct change change = {.path = step->path};
        struct version present = version_at(step->path);
        /* After a large deletion, the baseline knows most files only by their times. */
        bool is_known_by_time =
            !step->to.mode && !(has_bases && baseline_version(&baseline, &change).has_digest);
        if (may_get_new_time(&step->from) && !is_known_by_time &&
            version_is_same(&step->from, &present, step->path) &&
            !is_output(&checkouts, copy->workspace, step->path))
            *APPEND(sources.items, sources.count) =
                (struct timed_file){step->path, step->from.modified};
    }
    set_times_to_now(&sources);
}
