#include "sandbox/workspace/copy/merged.h"

#include <openssl/sha.h>
#include <unistd.h>

#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_index.h"
#include "sandbox/git/git_run.h"
#include "sandbox/git/git_state.h"
#include "sandbox/workspace/copy/path_marks.h"

/* How many of a file's latest versions are searched for its base. */
#define BASE_SEARCH_MAX "20"

/* The commit that the copy's HEAD is at in this repository, for mem_free; or NULL. */
static char *find_copy_commit(const struct copy *copy, const struct repository *repository)
{
    AUTO(copy_layered_free) struct layered_copy layered = copy_layered(copy);
    AUTO(git_record_free) struct table record = {0};
    AUTO_GIT_STATE struct git_state own = {0};
    AUTO_GIT_STATE struct git_state common = {0};
    const char *directories[] = {repository->git_dir, repository->common_dir};
    struct git_state *states[] = {&own, &common};
    struct error ignored;

    if (!git_record_load(&record, layered.record, &ignored))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(directories); i++) {
        const struct layered_root *root = layered_root_of(&layered, directories[i]);
        if (!root)
            break;
        AUTO_LAYERED struct layered directory = layered_open(root, directories[i]);
        if (!git_state_read_copy_refs(states[i], &directory,
                                      git_record_get(&record, span_of(directories[i])), &ignored))
            return NULL;
    }
    const char *commit = git_state_commit(&own, &common);
    return git_is_object_id(span_of(commit)) ? mem_strdup(commit) : NULL;
}

/* Adds the commit of the copy's HEAD, and the commits that an apply left under refs/postern/. */
static void find_tips(const struct copy *copy, const struct repository *repository,
                      struct strlist *tips)
{
    AUTO_FREE char *commit = find_copy_commit(copy, repository);
    AUTO_FREE char *waiting = mem_format("refs/postern/%s/", copy->name);
    AUTO_BUF struct buf ids = {0};

    if (commit)
        STRLIST_ADD(tips, commit);
    if (!GIT_QUERY(repository, &ids, "for-each-ref", "--format=%(objectname)", waiting))
        return;
    for (struct span rest = buf_span(&ids); rest.len;)
        strlist_add_once(tips, span_take_until(&rest, '\n'));
}

/* Whether a merge brought this commit into HEAD, as opposed to an apply that moved the branch. */
static bool came_by_merge(const struct repository *repository, const char *commit)
{
    AUTO_BUF struct buf lines = {0};

    REQUIRE(GIT_QUERY(repository, &lines, "rev-list", "--first-parent", "--parents", "--reverse",
                      "HEAD", "--not", commit, "--") &&
            buf_len(&lines));
    struct span oldest = buf_span(&lines);
    span_take_until(&oldest, ' ');
    return !span_starts_with(oldest, span_of(commit));
}

/* Whether the copy's file, which is `name` in the working tree, hashes to the index `entry`. */
static bool is_committed(const struct repository *repository, const struct change *change,
                         const char *name, const char *entry)
{
    if (!entry || !change->copy.mode)
        return !entry && !change->copy.mode;

    bool is_link = S_ISLNK(change->copy.mode);
    AUTO_FD int fd = tree_open(AT_FDCWD, change->source, is_link ? O_PATH | O_NOFOLLOW : O_RDONLY);
    AUTO_FREE char *path = mem_format("--path=%s", name);
    AUTO_BUF struct buf made = {0};
    char target[PATH_MAX];
    ssize_t length = is_link ? readlinkat(fd, "", target, sizeof target) : 0;

    REQUIRE(fd >= 0 && length >= 0);
    const struct git_call call = {
        .repository = repository,
        .arguments = GIT_LIST("hash-object", "--stdin", is_link ? "--no-filters" : path),
        .input = span_make(target, (size_t)length),
        .input_fd = is_link ? 0 : fd,
    };
    buf_printf(&made, "H %s ",
               is_link                       ? GIT_MODE_LINK
               : change->copy.mode & S_IXUSR ? "100755"
                                             : "100644");
    REQUIRE(git_query(&call, &made));
    buf_truncate(&made, buf_len(&made) - strlen("\n"));
    buf_add_text(&made, " 0\n");
    return span_equal(buf_span(&made), span_of(entry));
}

/* A file that the agent changed. */
struct merged_file {
    size_t index;
    bool is_agreed; /* the host has the same */
};

struct merged_checkout {
    struct repository repository;
    struct merged_file *files;
    size_t count;
};

static void free_checkout(void *pointer)
{
    struct merged_checkout *checkout = pointer;
    repository_free(&checkout->repository);
    mem_free(checkout->files);
    mem_free(checkout);
}

static void find_in_commit(const struct merged_checkout *checkout, const char *commit,
                           const struct baseline *baseline, struct change_list *list,
                           bool *is_merged)
{
    const struct repository *repository = &checkout->repository;
    AUTO_GIT_INDEX struct git_index agents = {0};
    AUTO_GIT_INDEX struct git_index users = {0};
    struct error ignored;

    if (!GIT_QUERY(repository, NULL, "merge-base", "--is-ancestor", commit, "HEAD") ||
        !git_index_read_commit(&agents, repository, commit, &ignored) ||
        !git_index_read_commit(&users, repository, "HEAD", &ignored))
        return;
    bool is_merge = came_by_merge(repository, commit);
    for (const struct merged_file *file = checkout->files; file < checkout->files + checkout->count;
         file++) {
        struct change *change = &list->items[file->index];
        const char *name = change->path + strlen(repository->top) + 1;
        const char *entry = git_index_get(&agents, name);
        const struct version base = baseline_version(baseline, change);
        /* Otherwise an apply may have taken the commit and left this file out. */
        bool is_superseded =
            file->is_agreed || !git_value_equal(entry, git_index_get(&users, name)) ||
            (is_merge && entry && !version_is_unchanged(&base, &change->host, change->path));
        is_merged[file->index] |= is_superseded && is_committed(repository, change, name, entry);
    }
}

/* Fills the zeroed `owners` with the host's nearest working tree above each path. */
static void find_checkouts(const struct change_list *list, struct merged_checkout **owners,
                           struct table *checkouts)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct change *change = &list->items[i];
        struct repository repository = {0};
        if (strcmp(basename(change->path), ".git") == 0)
            continue;
        owners[i] = owners[change->parent];
        if (!S_ISDIR(change->host.mode) || !repository_at(&repository, change->path))
            continue;
        owners[i] = NEW(struct merged_checkout);
        owners[i]->repository = repository;
        table_put(checkouts, span_of(change->path), owners[i]);
    }
}

static void add_candidate(struct merged_checkout *checkout, struct change *change, size_t index,
                          const struct baseline *baseline, bool takes_agreed)
{
    if (!checkout || !checkout->repository.top || change->is_dropped ||
        S_ISDIR(change->copy.mode) || S_ISDIR(change->host.mode) ||
        path_marks_get(&baseline->marks, change->path) & MARK_HIDDEN)
        return;
    const struct version base = baseline_version(baseline, change);
    if (version_is_same(&base, &change->copy, change->source))
        return;
    bool is_agreed = change_is_same_on_both_sides(change);
    if (takes_agreed || !is_agreed)
        *APPEND(checkout->files, checkout->count) = (struct merged_file){index, is_agreed};
}

void merged_update_bases(struct baseline *baseline, const struct copy *copy,
                         struct change_list *list, struct buf *records)
{
    /* Only an apply brings the agent's commits to the host. */
    if (!baseline->has_applies || copy->kind != COPY_OVERLAY)
        return;
    AUTO_FREE struct merged_checkout **owners =
        mem_array(list->count, sizeof(struct merged_checkout *));
    AUTO_FREE bool *is_merged = mem_array(list->count, sizeof is_merged[0]);
    AUTO_FREE bool *has_others = mem_array(list->count, sizeof has_others[0]);
    struct table checkouts = {0};
    const struct merged_checkout *checkout;

    find_checkouts(list, owners, &checkouts);
    for (size_t i = 0; i < list->count; i++)
        add_candidate(owners[i], &list->items[i], i, baseline, records != NULL);
    for (struct table_cursor at = {0}; (checkout = table_next(&checkouts, &at));) {
        AUTO_STRLIST struct strlist tips = {0};
        if (checkout->count)
            find_tips(copy, &checkout->repository, &tips);
        for (size_t i = 0; i < tips.count; i++)
            find_in_commit(checkout, tips.items[i], baseline, list, is_merged);
    }
    table_free(&checkouts, free_checkout);

    /* Git tracks no directories, so a new directory counts as merged once all its files do. */
    for (size_t i = list->count; i-- > 0;) {
        struct change *change = &list->items[i];
        bool is_done = is_merged[i] && !has_others[i];
        is_merged[change->parent] |= is_done && !list->items[change->parent].host.mode;
        has_others[change->parent] |= !is_done;
        if (is_done)
            baseline_take_copy(baseline, copy, change, records);
    }
}

bool merged_read_base(const struct change *change, struct buf *text)
{
    AUTO_FREE char *directory = path_parent(change->path);
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_BUF struct buf commits = {0};

    REQUIRE(S_ISREG(change->base.mode) && change->base.has_digest &&
            repository_find(&repository, directory) && repository.top);
    const char *name = change->path + strlen(repository.top) + 1;
    REQUIRE(
        GIT_QUERY(&repository, &commits, "rev-list", "-n", BASE_SEARCH_MAX, "HEAD", "--", name));
    for (struct span rest = buf_span(&commits); rest.len;) {
        struct span commit = span_take_until(&rest, '\n');
        AUTO_FREE char *object = mem_format("%.*s:%s", SPAN_ARGS(commit), name);
        unsigned char digest[SHA256_DIGEST_LENGTH];
        if (GIT_QUERY(&repository, text, "cat-file", "blob", object) &&
            SHA256((const unsigned char *)buf_bytes(text), buf_len(text), digest) &&
            memcmp(digest, change->base.digest, sizeof digest) == 0)
            return true;
        buf_clear(text);
    }
    return false;
}
