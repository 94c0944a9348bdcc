#include "sandbox/workspace/copy/merged.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <unistd.h>

#include "sandbox/files/tree.h"
#include "sandbox/git/git_run.h"
#include "sandbox/git/git_state.h"
#include "sandbox/util/path.h"

/* How many of a file's latest versions are searched for its base. */
#define BASE_SEARCH_MAX "20"

/* The files of a commit. */
struct listing {
    struct buf text;
    struct table entries; /* by path: "MODE TYPE ID" in `text` */
};

static void free_listing(struct listing *listing)
{
    table_free(&listing->entries, NULL);
    buf_free(&listing->text);
}

static bool read_listing(struct listing *listing, const struct repository *repository,
                         const char *commit)
{
    struct error ignored;

    REQUIRE(GIT_RUN(repository, &listing->text, &ignored, "ls-tree", "-r", "-z", commit));
    for (struct span rest = buf_span(&listing->text); rest.len;) {
        struct span path = span_take_until(&rest, 0);
        struct span entry = span_take_until(&path, '\t');
        char *text = buf_bytes(&listing->text) + (entry.ptr - buf_bytes(&listing->text));
        text[entry.len] = 0;
        table_put(&listing->entries, path, text);
    }
    return true;
}

/* The commit of the copy's HEAD, and those that an apply left waiting. */
static void find_tips(const struct copy *copy, const struct repository *repository,
                      struct strlist *tips)
{
    const char *directories[] = {repository->git_dir, repository->common_dir};
    struct git_state states[COUNT_OF(directories)] = {0};
    AUTO_FREE char *record_path = copy_path(copy, "git");
    AUTO_FREE char *waiting = mem_format("refs/postern/%s/", copy->name);
    AUTO_BUF struct buf ids = {0};
    struct table record = {0};
    struct error ignored;
    bool is_read = git_record_load(&record, record_path, &ignored);

    for (size_t i = 0; i < COUNT_OF(directories); i++) {
        AUTO_STRLIST struct strlist layers = {0};
        size_t at = 0;
        while (at < copy->roots.count && !path_is_within(directories[i], copy->roots.items[at]))
            at++;
        if (at == copy->roots.count)
            break;
        strlist_take(&layers, copy_layer_path(copy, 0, at));
        copy_frozen_layers(copy, at, &layers);
        const struct commits_root root = {copy->roots.items[at], (const char *const *)layers.items,
                                          layers.count};
        AUTO_LAYERED struct layered directory = layered_open(&root, directories[i]);
        is_read = is_read && git_state_read_copy_refs(
                                 &states[i], &directory,
                                 git_record_get(&record, span_of(directories[i])), &ignored);
    }
    const char *head = is_read ? git_state_head(&states[0]) : NULL;
    const char *commit = head ? git_state_commit(head, &states[1]) : NULL;
    if (commit && git_is_object_id(span_of(commit)))
        STRLIST_ADD(tips, commit);
    git_state_free(&states[0]);
    git_state_free(&states[1]);
    git_record_free(&record);

    if (!GIT_RUN(repository, &ids, &ignored, "for-each-ref", "--format=%(objectname)", waiting))
        return;
    for (struct span rest = buf_span(&ids); rest.len;) {
        AUTO_FREE char *id = span_dup(span_take_until(&rest, '\n'));
        if (!strlist_has(tips, id))
            STRLIST_ADD(tips, id);
    }
}

/* Whether a merge brought in this ancestor of HEAD. `apply` moves a branch without its files. */
static bool came_by_merge(const struct repository *repository, const char *commit)
{
    AUTO_BUF struct buf lines = {0};
    struct error ignored;

    REQUIRE(GIT_RUN(repository, &lines, &ignored, "rev-list", "--first-parent", "--parents",
                    "--reverse", "HEAD", "--not", commit, "--") &&
            buf_len(&lines));
    struct span oldest = buf_span(&lines);
    span_take_until(&oldest, ' ');
    return !span_starts_with(oldest, span_of(commit));
}

/* Whether git would make `entry` of the copy's file, which is `name` in the working tree. */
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
    struct error ignored;

    REQUIRE(fd >= 0 && length >= 0);
    const struct git_call call = {
        .repository = repository,
        .arguments = GIT_LIST("hash-object", "--stdin", is_link ? "--no-filters" : path),
        .input = span_make(target, (size_t)length),
        .input_fd = is_link ? 0 : fd,
    };
    buf_printf(&made, "%s blob ",
               is_link                       ? "120000"
               : change->copy.mode & S_IXUSR ? "100755"
                                             : "100644");
    return git_run(&call, &made, &ignored) &&
           span_equal(span_head(buf_span(&made), buf_len(&made) - 1), span_of(entry));
}

/* A file that the agent changed. */
struct candidate {
    size_t index;
    bool is_agreed; /* the host has the same */
};

struct checkout {
    struct repository repository;
    struct candidate *files;
    size_t count;
};

static void free_checkout(void *pointer)
{
    struct checkout *checkout = pointer;
    repository_free(&checkout->repository);
    mem_free(checkout->files);
    mem_free(checkout);
}

static void find_in_commit(const struct checkout *checkout, const char *commit,
                           const struct baseline *baseline, struct change_list *list,
                           bool *is_settled)
{
    const struct repository *repository = &checkout->repository;
    AUTO(free_listing) struct listing agents = {0};
    AUTO(free_listing) struct listing users = {0};
    struct error ignored;

    if (!GIT_RUN(repository, NULL, &ignored, "merge-base", "--is-ancestor", commit, "HEAD") ||
        !read_listing(&agents, repository, commit) || !read_listing(&users, repository, "HEAD"))
        return;
    bool is_merge = came_by_merge(repository, commit);
    for (const struct candidate *file = checkout->files; file < checkout->files + checkout->count;
         file++) {
        struct change *change = &list->items[file->index];
        const char *name = change->path + strlen(repository->top) + 1;
        const char *entry = table_get(&agents.entries, span_of(name));
        const struct version base = baseline_version(baseline, change);
        /* Otherwise the file may only have been left out of an apply that took the commit. */
        bool is_answered =
            file->is_agreed || !git_value_equal(entry, table_get(&users.entries, span_of(name))) ||
            (is_merge && entry && !version_is_unchanged(&base, &change->host, change->path));
        is_settled[file->index] |= is_answered && is_committed(repository, change, name, entry);
    }
}

/* The nearest working tree of the host's above each path, or NULL. `owners` is zeroed. */
static void find_checkouts(const struct change_list *list, struct checkout **owners,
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
        owners[i] = NEW(struct checkout);
        owners[i]->repository = repository;
        table_put(checkouts, span_of(change->path), owners[i]);
    }
}

static void add_candidate(struct checkout *checkout, struct change *change, size_t index,
                          const struct baseline *baseline, bool takes_agreed)
{
    if (!checkout || !checkout->repository.top || change->is_dropped ||
        S_ISDIR(change->copy.mode) || S_ISDIR(change->host.mode) ||
        baseline_marks(baseline, change->path) & MARK_HIDDEN)
        return;
    const struct version base = baseline_version(baseline, change);
    if (version_is_same(&base, &change->copy, change->source))
        return;
    if (change->host.size == change->copy.size)
        version_add_digest(&change->host, change->path);
    bool is_agreed = version_is_same(&change->host, &change->copy, change->source);
    if (takes_agreed || !is_agreed)
        *APPEND(checkout->files, checkout->count) = (struct candidate){index, is_agreed};
}

void merged_settle(struct baseline *baseline, const struct copy *copy, struct change_list *list,
                   struct buf *records)
{
    /* Only an apply brings the agent's commits to the host. */
    if (!baseline->has_applies || copy->kind != COPY_OVERLAY)
        return;
    AUTO_FREE struct checkout **owners = mem_array(list->count, sizeof(struct checkout *));
    AUTO_FREE bool *is_settled = mem_array(list->count, sizeof is_settled[0]);
    AUTO_FREE bool *has_others = mem_array(list->count, sizeof has_others[0]);
    struct table checkouts = {0};
    const struct checkout *checkout;

    find_checkouts(list, owners, &checkouts);
    for (size_t i = 0; i < list->count; i++)
        add_candidate(owners[i], &list->items[i], i, baseline, records != NULL);
    for (struct table_cursor at = {0}; (checkout = table_next(&checkouts, &at));) {
        AUTO_STRLIST struct strlist tips = {0};
        if (checkout->count)
            find_tips(copy, &checkout->repository, &tips);
        for (size_t i = 0; i < tips.count; i++)
            find_in_commit(checkout, tips.items[i], baseline, list, is_settled);
    }
    table_free(&checkouts, free_checkout);

    /* Git has no directories of its own, so a new one is settled with all of its files. */
    for (size_t i = list->count; i-- > 0;) {
        struct change *change = &list->items[i];
        bool is_done = is_settled[i] && !has_others[i];
        is_settled[change->parent] |= is_done && !list->items[change->parent].host.mode;
        has_others[change->parent] |= !is_done;
        if (is_done)
            baseline_settle(baseline, copy, change, records);
    }
}

bool merged_read_base(const struct change *change, struct buf *text)
{
    AUTO_FREE char *directory = path_parent(change->path);
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_BUF struct buf commits = {0};
    struct error ignored;

    REQUIRE(S_ISREG(change->base.mode) && change->base.has_digest &&
            repository_find(&repository, directory) && repository.top);
    const char *name = change->path + strlen(repository.top) + 1;
    REQUIRE(GIT_RUN(&repository, &commits, &ignored, "rev-list", "-n", BASE_SEARCH_MAX, "HEAD",
                    "--", name));
    for (struct span rest = buf_span(&commits); rest.len;) {
        struct span commit = span_take_until(&rest, '\n');
        AUTO_FREE char *object = mem_format("%.*s:%s", SPAN_ARGS(commit), name);
        unsigned char digest[SHA256_DIGEST_LENGTH];
        if (GIT_RUN(&repository, text, &ignored, "cat-file", "blob", object) &&
            SHA256((const unsigned char *)buf_bytes(text), buf_len(text), digest) &&
            memcmp(digest, change->base.digest, sizeof digest) == 0)
            return true;
        buf_clear(text);
    }
    return false;
}
