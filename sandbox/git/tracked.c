#include "sandbox/git/tracked.h"

#include <dirent.h>
#include <openssl/sha.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/encode.h"
#include "common/work.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_objects.h"
#include "sandbox/git/git_run.h"

/* Git follows no longer chain of alternates than this. */
#define ALTERNATES_DEPTH_MAX 6
#define MARKER_SIZE_MIN 7
#define THREADS_MAX 8
/* parse_index reads no larger index; git is asked instead. */
#define INDEX_SIZE_MAX (8 * MIB)
/* An index entry starts with ten numbers of stat data, of which the seventh is the mode. */
#define ENTRY_STAT_SIZE 40
#define ENTRY_EXTENDED 0x4000
#define ENTRY_STAGE 0x3000
#define ENTRY_NAME_LENGTH 0xfff

struct tracked_group {
    struct repository repository;
    struct tracked **files;
    size_t count;
};

struct work_queue {
    void (*work)(void *item);
    void *const *items;
    size_t count;
    atomic_size_t next;
};

static void *run_queue(void *pointer)
{
    struct work_queue *pool = pointer;
    for (size_t i; (i = pool->next++) < pool->count;)
        pool->work(pool->items[i]);
    return NULL;
}

void tracked_in_parallel(void (*work)(void *item), void *const *items, size_t count)
{
    struct work_queue pool = {work, items, count};
    pthread_t threads[THREADS_MAX - 1];
    size_t started = 0;

    /* The first git call finds the program and builds the filter, which is not thread-safe. */
    bool may_share = count > 1 && GIT_QUERY(NULL, NULL, "version");
    while (may_share && started < MIN(count - 1, COUNT_OF(threads)) &&
           thread_start(&threads[started], run_queue, &pool) == 0)
        started++;
    run_queue(&pool);
    while (started)
        pthread_join(threads[--started], NULL);
}

static bool leads_to_shown(const struct plan *plan, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    return real && plan_shows(plan, real);
}

static bool links_lead_to_shown(const struct plan *plan, const char *directory)
{
    AUTO_DIR DIR *entries = opendir(directory);
    bool is_shown = true;
    for (const struct dirent *entry; is_shown && entries && (entry = readdir(entries));) {
        if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
            continue;
        AUTO_FREE char *path = path_join(directory, entry->d_name);
        is_shown = leads_to_shown(plan, path);
    }
    return is_shown;
}

/*
 * P1: git runs here with the user's rights. An agent could link its repository to the objects of a
 * repository that it cannot see, and get a file from there as the "committed version".
 */
static bool objects_are_shown(const struct plan *plan, const char *objects, int depth)
{
    AUTO_FREE char *packs = path_join(objects, "pack");
    REQUIRE(depth <= ALTERNATES_DEPTH_MAX && leads_to_shown(plan, objects) &&
            links_lead_to_shown(plan, objects) && links_lead_to_shown(plan, packs));

    AUTO_BUF struct buf alternates = {0};
    AUTO_FREE char *list = path_join(objects, "info/alternates");
    if (!tree_read_small(list, &alternates))
        return faccessat(AT_FDCWD, list, F_OK, AT_SYMLINK_NOFOLLOW) < 0;
    /* Allow one alternate only. More are rare, and loops among them would make this unbounded. */
    struct span rest = buf_span(&alternates), line = span_take_until(&rest, '\n');
    AUTO_FREE char *name = span_dup(line);
    AUTO_FREE char *other = path_join(objects, name);
    return !rest.len && (!line.len || (line.ptr[0] != '"' && /* git would unquote it */
                                       objects_are_shown(plan, other, depth + 1)));
}

/* With core.autocrlf or `text`, a checkout has CRLF where the blob has LF. */
static bool is_checkout_of(struct span file, struct span blob)
{
    while (file.len && blob.len) {
        if (blob.ptr[0] == '\n' && span_starts_with(file, SPAN("\r\n")))
            span_take(&file, 1);
        REQUIRE(span_equal(span_take(&file, 1), span_take(&blob, 1)));
    }
    return !file.len && !blob.len;
}

/* Takes one answer of `cat-file --batch`: "TYPE SIZE", and then the object; or "NAME missing". */
static bool take_blob(struct span *answers, struct span *blob)
{
    struct span header = span_take_until(answers, '\n');
    struct span type = span_take_until(&header, ' ');
    REQUIRE(span_all(type, ascii_is_letter) && header.len && span_all(header, ascii_is_digit));
    size_t size = strtoull(header.ptr, NULL, 10);
    *blob = span_take(answers, size);
    return span_take_prefix(answers, SPAN("\n")) && span_equal(type, SPAN("blob")) &&
           size <= TREE_SMALL_FILE_MAX;
}

static struct span take_line(struct span *rest)
{
    struct span line = span_take_until(rest, '\n');
    return span_head(line, line.len - span_ends_with(line, SPAN("\r")));
}

static bool is_conflict_marker(struct span line)
{
    struct span marker = span_take_until(&line, ' ');
    REQUIRE(marker.len >= MARKER_SIZE_MIN && memchr("<|=>", marker.ptr[0], 4));
    return memcmp(marker.ptr, marker.ptr + 1, marker.len - 1) == 0;
}

/* A conflicted file counts as unchanged if each line is in some stage, or is a marker. */
static void compare_unmerged(struct tracked *file, struct table *lines)
{
    AUTO_BUF struct buf content = {0};

    file->is_tracked = file->is_unmerged = true;
    file->is_unchanged = tree_read_small(file->path, &content);
    for (struct span rest = buf_span(&content); rest.len;) {
        struct span whole = rest, line = take_line(&rest);
        if (!line.len || table_get(lines, line) || is_conflict_marker(line))
            buf_add(&file->committed, span_head(whole, whole.len - rest.len));
        else
            file->is_unchanged = false;
    }
}

/* Takes the answers for the three stages of a conflict. */
static bool take_stages(struct tracked *file, struct span *answers)
{
    AUTO_PATH_TABLE struct table lines = {0};
    bool has_stage = false;

    for (int stage = 1; stage <= 3; stage++) {
        struct span blob;
        if (!take_blob(answers, &blob))
            continue;
        has_stage = true;
        while (blob.len)
            table_put(&lines, take_line(&blob), file);
    }
    if (has_stage)
        compare_unmerged(file, &lines);
    return has_stage;
}

static void compare(struct tracked *file, struct span *answers)
{
    AUTO_BUF struct buf content = {0};
    struct span staged, head;
    bool is_staged = take_blob(answers, &staged), is_in_head = take_blob(answers, &head);

    if (take_stages(file, answers) || (!is_staged && !is_in_head))
        return;
    file->is_unchanged = tree_read_small(file->path, &content) &&
                         ((is_staged && is_checkout_of(buf_span(&content), staged)) ||
                          (is_in_head && is_checkout_of(buf_span(&content), head)));
    /* After `git rm --cached` the file counts as untracked, so that git is not given it again. */
    file->is_tracked = is_staged;
    /* Use the index's version, because git sees no edit in that one. */
    if (is_staged && !file->is_unchanged)
        buf_add(&file->committed, staged);
}

static uint32_t take_number(struct span *rest, size_t size)
{
    struct span bytes = span_take(rest, size);
    uint32_t number = 0;
    for (size_t i = 0; i < bytes.len; i++)
        number = number << 8 | (unsigned char)bytes.ptr[i];
    return number;
}

/*
 * Finds the ids of `names` in an index of version 2 or 3 with SHA-1 ids (gitformat-index(5)), and
 * fails for any other index. `*is_stable` gets whether the cached tree is valid, in which case
 * HEAD is unlikely to have a file that the index lacks.
 *
 * This parser exists for speed: it saves one git process for each repository at each start.
 */
static bool parse_index(struct span rest, struct table *names, bool *is_stable)
{
    REQUIRE(span_take_prefix(&rest, SPAN("DIRC")));
    uint32_t version = take_number(&rest, 4);
    REQUIRE(version == 2 || version == 3);
    for (uint32_t count = take_number(&rest, 4); count; count--) {
        size_t before = rest.len;
        span_take(&rest, ENTRY_STAT_SIZE);
        struct span id = span_take(&rest, SHA_DIGEST_LENGTH);
        uint32_t flags = take_number(&rest, 2);
        span_take(&rest, flags & ENTRY_EXTENDED ? 2 : 0);
        struct span name = span_take_until(&rest, 0);
        span_take(&rest, (rest.len - before) % 8);
        REQUIRE(rest.len &&
                MIN(name.len, (size_t)ENTRY_NAME_LENGTH) == (flags & ENTRY_NAME_LENGTH) &&
                !(flags & ENTRY_STAGE));
        struct span *wanted = table_get(names, name);
        if (wanted)
            *wanted = id;
    }
    while (rest.len > SHA_DIGEST_LENGTH) {
        struct span name = span_take(&rest, 4), data = span_take(&rest, take_number(&rest, 4));
        /* A lower-case extension changes the entries' meaning, as in a split or sparse index. */
        REQUIRE(ascii_lower(name.ptr[0]) != name.ptr[0]);
        if (span_equal(name, SPAN("TREE")))
            *is_stable = !span_starts_with(data, SPAN("\0-"));
    }
    return rest.len == SHA_DIGEST_LENGTH;
}

static bool has_blob_id(const char *path, struct span id)
{
    AUTO_BUF struct buf content = {0};
    AUTO_BUF struct buf hex = {0};
    hex_encode(&hex, id);
    return tree_read_small(path, &content) && git_blob_matches(buf_span(&hex), buf_span(&content));
}

/* Leaves in the group only the files that need git. A wrong "untracked" only hides a file. */
static void ask_index(struct tracked_group *group)
{
    AUTO_FREE char *path = path_join(group->repository.git_dir, "index");
    AUTO_FREE struct span *ids = mem_array(group->count, sizeof ids[0]);
    AUTO_BUF struct buf index = {0};
    AUTO_PATH_TABLE struct table names = {0};
    size_t left = 0;

    for (size_t i = 0; i < group->count; i++)
        table_put(&names, span_of(group->files[i]->path + strlen(group->repository.top) + 1),
                  &ids[i]);
    bool is_missing = access(path, F_OK) < 0, is_stable = is_missing;
    bool is_read = is_missing || (tree_read_regular(path, INDEX_SIZE_MAX, &index) &&
                                  parse_index(buf_span(&index), &names, &is_stable));
    for (size_t i = 0; i < group->count; i++) {
        struct tracked *file = group->files[i];
        if (is_read && ids[i].len && has_blob_id(file->path, ids[i]))
            file->is_tracked = file->is_unchanged = true;
        else if (!is_read || ids[i].len || !is_stable)
            group->files[left++] = file;
    }
    group->count = left;
}

static void ask_git(void *pointer)
{
    const struct tracked_group *group = pointer;
    AUTO_BUF struct buf questions = {0};
    AUTO_BUF struct buf answers = {0};

    for (size_t i = 0; i < group->count; i++) {
        const char *relative = group->files[i]->path + strlen(group->repository.top) + 1;
        buf_printf(&questions, ":0:%s\nHEAD:%s\n", relative, relative);
        for (int stage = 1; stage <= 3; stage++)
            buf_printf(&questions, ":%d:%s\n", stage, relative);
    }
    const struct git_call call = {
        .repository = &group->repository,
        .arguments = GIT_LIST("cat-file", "--buffer", "--batch=%(objecttype) %(objectsize)"),
        .input = buf_span(&questions),
        .timeout_seconds = GIT_SHORT_SECONDS,
    };
    if (!git_query(&call, &answers))
        return;
    buf_text(&answers); /* ends the last number */
    struct span rest = buf_span(&answers);
    for (size_t i = 0; i < group->count; i++)
        compare(group->files[i], &rest);
}

static void clear_group(void *group)
{
    mem_free(((struct tracked_group *)group)->files);
}

static void add_to_group(struct repository_cache *groups, struct tracked *file)
{
    AUTO_FREE char *directory = path_parent(file->path);
    struct tracked_group *group = repository_cache_find(groups, directory);
    if (!group)
        return;
    file->top = mem_strdup(group->repository.top);
    /* A line break would end the query early, and shift every answer after it. */
    if (!strpbrk(file->path + strlen(file->top), "\r\n"))
        *APPEND(group->files, group->count) = file;
}

void tracked_look_up(struct tracked *files, size_t count, const struct plan *plan)
{
    AUTO_REPOSITORY_CACHE struct repository_cache groups = {sizeof(struct tracked_group),
                                                            clear_group};
    struct table_cursor cursor = {0};
    AUTO_FREE void **doubtful = NULL;
    size_t doubtful_count = 0;

    for (size_t i = 0; i < count; i++)
        add_to_group(&groups, &files[i]);
    for (struct tracked_group *group; (group = table_next(&groups.by_top, &cursor));) {
        AUTO_FREE char *objects = path_join(group->repository.common_dir, "objects");
        if (plan && !objects_are_shown(plan, objects, 0))
            continue;
        ask_index(group);
        if (group->count)
            *APPEND(doubtful, doubtful_count) = group;
    }
    tracked_in_parallel(ask_git, doubtful, doubtful_count);
}

void tracked_list(const struct repository *repository, const char *option, const char *path,
                  struct strlist *paths)
{
    const struct git_call call = {repository, GIT_LIST("ls-files", "-z", option, "--", path),
                                  .timeout_seconds = GIT_SHORT_SECONDS};

    git_query_paths(&call, repository->top, paths);
}

bool tracked_has_filter(const struct repository *repository, const char *path)
{
    AUTO_BUF struct buf answer = {0};
    bool has_attributes = tree_has(repository->common_dir, "info/attributes");

    for (const char *slash = path + strlen(repository->top); !has_attributes && slash;
         slash = strchr(slash + 1, '/')) {
        AUTO_FREE char *list = mem_format("%.*s/.gitattributes", (int)(slash - path), path);
        has_attributes = access(list, F_OK) == 0;
    }
    const struct git_call call = {repository, GIT_LIST("check-attr", "filter", "--", path),
                                  .timeout_seconds = GIT_SHORT_SECONDS};
    return has_attributes && git_query(&call, &answer) &&
           !span_ends_with(buf_span(&answer), SPAN(": unspecified\n"));
}

void tracked_free(struct tracked *file)
{
    mem_free(TAKE(file->top));
    buf_free(&file->committed);
}
