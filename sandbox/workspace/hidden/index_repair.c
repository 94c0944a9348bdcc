#include "sandbox/workspace/hidden/index_repair.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "common/log.h"
#include "common/state.h"
#include "common/text.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_index.h"
#include "sandbox/git/git_run.h"
#include "sandbox/git/tracked.h"

/*
 * In the directory of the run's record: "INODE PATH" and "TOP" for each file, each with a NUL. A
 * tracked file starts with a T.
 */
#define RECORD "untracked"
#define RECORD_MAX (256 * MIB)
/* In the state directory. Each file has FORMAT, a top, and the fields of each item, with NULs. */
#define REPAIRS "index-repairs"
#define FORMAT "postern-index-repair 1"
/* P1: stands for an entry that cannot be read. Assume that it had the user's bit. */
#define UNKNOWN_ENTRY "S 0\n"

/* A name under which the index could have a hidden file. */
struct repair_item {
    char *name, *path; /* the name may be that of a directory above the file */
    char *old_name;    /* at the start; "" if it was not tracked */
    struct buf before; /* its entries at the start, in the form of git_index.h */
    struct buf now;
};

struct repair_group {
    struct repository repository;
    struct table items; /* by name */
    bool is_broken;     /* `repository` has only its top */
};

struct repair_search {
    const struct guard_record *guards;
    uint64_t began;
    struct table groups; /* by top */
};

bool index_repair_record(const struct guard_record *guards, const struct hidden *hidden,
                         struct error *err)
{
    AUTO_FREE char *record = path_join(guards->directory, RECORD);
    AUTO_BUF struct buf text = {0};
    const struct table *tables[] = {&hidden->files, &hidden->includes};
    const struct hidden_file *file;

    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (struct table_cursor at = {0}; (file = table_next(tables[i], &at));)
            buf_printf(&text, "%s%" PRIu64 " %s%c%s%c", file->was_untracked ? "" : "T",
                       version_at(file->path).inode, file->path, 0, file->top ?: "", 0);
    }
    return file_replace_unsynced(record, buf_span(&text), 0600, err);
}

static void item_free(void *pointer)
{
    struct repair_item *item = pointer;
    if (!item)
        return;
    mem_free(item->name);
    mem_free(item->path);
    mem_free(item->old_name);
    buf_free(&item->before);
    buf_free(&item->now);
    mem_free(item);
}

static void group_free(void *pointer)
{
    struct repair_group *group = pointer;
    repository_free(&group->repository);
    table_free(&group->items, item_free);
    mem_free(group);
}

static struct repair_item *add_item(struct repair_group *group, struct span name, struct span path,
                                    struct span old_name)
{
    struct repair_item *item = NEW(struct repair_item);
    *item = (struct repair_item){span_dup(name), span_dup(path), span_dup(old_name)};
    item_free(table_put(&group->items, name, item));
    return item;
}

static void add_to_group(struct repair_search *search, struct repository *repository,
                         const char *path, const char *tracked_as)
{
    struct repair_group *group = table_get(&search->groups, span_of(repository->top));
    AUTO_FREE char *name = mem_strdup(path + strlen(repository->top) + 1);

    if (!group) {
        group = NEW(struct repair_group);
        group->repository = *repository;
        group->is_broken = !repository->git_dir;
        *repository = (struct repository){0};
        table_put(&search->groups, span_of(group->repository.top), group);
    }
    add_item(group, span_of(name), span_of(path), span_of(tracked_as ?: ""));
    /* With an entry for a parent directory, git may add all the files in it. */
    for (char *slash; !tracked_as && (slash = strrchr(name, '/'));) {
        *slash = '\0';
        add_item(group, span_of(name), span_of(path), SPAN(""));
    }
}

/* P7: an agent can break the repository for the end of its run, and fix it in the next. */
static void add_if_broken(struct repair_search *search, const char *path, const char *top,
                          const char *tracked_as)
{
    AUTO_REPOSITORY struct repository repository = {0};
    if (!top[0] || !path_is_within(path, top) || repository_at(&repository, top))
        return;
    repository.top = mem_strdup(top);
    add_to_group(search, &repository, path, tracked_as);
}

/* Checks each repository up to `top`, because the agent can have created the nearer ones. */
static void add_file(struct repair_search *search, const char *path, const char *top,
                     const char *tracked_as)
{
    AUTO_FREE char *below = mem_strdup(path);

    if (!S_ISREG(version_at(path).mode))
        return;
    add_if_broken(search, path, top, tracked_as);
    while (strcmp(below, top) != 0 && strcmp(below, "/") != 0) {
        AUTO_REPOSITORY struct repository repository = {0};
        AUTO_FREE char *directory = path_parent(below);
        if (!repository_find(&repository, directory))
            return;
        mem_free(below);
        below = mem_strdup(repository.top);
        AUTO_FREE char *index = path_join(repository.git_dir, "index");
        if (path_is_within_any(index, &search->guards->roots) &&
            (!version_at(index).mode || version_at(index).changed >= search->began ||
             (tracked_as && index_is_sparse(&repository))))
            add_to_group(search, &repository, path, tracked_as);
    }
}

/* No agent could give git the real content. But the stages of a conflict can list guesses. */
static bool is_users_entry(const char *path)
{
    AUTO(tracked_free) struct tracked file = {path};
    tracked_look_up(&file, 1, NULL);
    return file.is_unchanged && !file.is_unmerged;
}

/* Fills `now` in each of `items`; or, if `saved` is set, `before` from that index. */
static bool list_entries(const struct repository *repository, struct table *items,
                         const char *saved, struct error *err)
{
    AUTO_FREE char *variable = saved ? mem_format("GIT_INDEX_FILE=%s", saved) : NULL;
    AUTO_BUF struct buf out = {0};
    const struct git_call call = {
        repository, GIT_LIST("-c", "core.sparseCheckout=false", "ls-files", "-z", "-v", "--stage"),
        GIT_LIST(variable), .timeout_seconds = GIT_SHORT_SECONDS};

    TRY(git_run(&call, &out, err));
    for (struct span rest = buf_span(&out); rest.len;) {
        struct span entry = span_take_until(&rest, '\t');
        struct repair_item *item = table_get(items, span_take_until(&rest, 0));
        if (item)
            buf_printf(saved ? &item->before : &item->now, "%.*s\n", SPAN_ARGS(entry));
    }
    return true;
}

/* Without the saved index, a conflict is undone by untracking the file. */
static void read_saved(const struct guard_record *guards, struct repair_group *group)
{
    AUTO_FREE char *saved = index_saved_path(guards->directory, group->repository.git_dir);
    struct table_cursor cursor = {0};
    AUTO_PATH_TABLE struct table tracked = {0};
    struct error ignored;

    for (struct repair_item *item; (item = table_next(&group->items, &cursor));) {
        if (item->old_name[0])
            table_put(&tracked, span_of(item->old_name), item);
    }
    if (tracked.count)
        list_entries(&group->repository, &tracked, saved, &ignored);
}

static bool has_conflict(struct span entries)
{
    while (entries.len) {
        if (!span_ends_with(span_take_until(&entries, '\n'), SPAN(" 0")))
            return true;
    }
    return false;
}

static bool has_bit(struct span entries)
{
    return entries.len && strchr("Ssh", entries.ptr[0]);
}

/* The flag that keeps git from committing the file as the user's bit did; H if it had none. */
static char wanted_flag(const struct repair_group *group, const struct repair_item *item)
{
    struct span before = buf_span(&item->before);
    if (!has_bit(before))
        return 'H';
    if (before.ptr[0] == 'S' && index_is_sparse(&group->repository))
        return 's';
    return before.ptr[0];
}

/* The entry that `git reset` would give the item, with its old bit, for mem_free; "" for none. */
static char *entry_in_head(const struct repair_group *group, const struct repair_item *item)
{
    AUTO_BUF struct buf out = {0};
    struct span before = buf_span(&item->before);

    if (!GIT_QUERY(&group->repository, &out, "ls-tree", "HEAD", "--", item->name))
        return span_dup(span_equal(before, SPAN(UNKNOWN_ENTRY)) ? SPAN("") : before);
    struct span rest = buf_span(&out), mode = span_take_until(&rest, ' ');
    if (!span_take_prefix(&rest, SPAN("blob ")))
        return mem_strdup("");
    struct span id = span_take_until(&rest, '\t');
    return mem_format("%c %.*s %.*s 0\n", wanted_flag(group, item), SPAN_ARGS(mode), SPAN_ARGS(id));
}

/* The entries that the name must get, for mem_free; or NULL if it may stay as it is. */
static char *choose_entries(const struct repair_group *group, const struct repair_item *item)
{
    struct span before = buf_span(&item->before), now = buf_span(&item->now);

    if (!item->old_name[0]) {
        bool is_file = strcmp(item->path + strlen(group->repository.top) + 1, item->name) == 0;
        bool is_submodule = span_starts_with(span_skip(now, 2), SPAN(GIT_MODE_SUBMODULE));
        return now.len && (is_file ? !is_users_entry(item->path) : !is_submodule) ? mem_strdup("")
                                                                                  : NULL;
    }
    if (has_conflict(now) && span_equal(now, before))
        return NULL;
    /* P8: prefer HEAD's entry to the one from the start, because commits may have followed. */
    if (has_conflict(now))
        return has_conflict(before) ? span_dup(before) : entry_in_head(group, item);
    if (!has_bit(before))
        return NULL;
    const char flag = wanted_flag(group, item);
    if ((has_bit(now) && !(flag == 's' && now.ptr[0] == 'S')) ||
        (now.len && is_users_entry(item->path)))
        return NULL;
    /* A commit or checkout may have moved or removed the entry, which is safe with the bit. */
    AUTO_FREE char *entry = now.len ? span_dup(now) : entry_in_head(group, item);
    if (entry[0])
        return mem_format("%c%s", flag, entry + 1);
    log_line("warning: a commit has untracked the hidden file %s, which git skipped; have git "
             "ignore it, or `git add -A` would take your real file",
             item->path);
    return NULL;
}

static void announce(const struct repair_item *item)
{
    if (!item->old_name[0])
        log_line("git had begun to track the hidden file %s; it is untracked again, or `git commit "
                 "-a` would commit your real file. If a commit has it, checking that out "
                 "overwrites yours",
                 item->path);
    else if (has_conflict(buf_span(&item->now)))
        log_line("the hidden file %s got a merge conflict during the run, which the agent can have "
                 "forged; the conflict is taken out of git's index, and your file is unchanged. If "
                 "the merge is yours, `git add` the file before you commit",
                 item->path);
    else if (has_bit(buf_span(&item->now)))
        log_line("a sparse checkout makes git ignore the skip-worktree bit of the hidden file %s; "
                 "it has assume-unchanged too, or `git commit -a` would commit your real file",
                 item->path);
    else
        log_line("the hidden file %s lost its %s bit during the run; it is set again, or `git "
                 "commit -a` would commit your real file",
                 item->path,
                 buf_span(&item->before).ptr[0] == 'h' ? "assume-unchanged" : "skip-worktree");
}

static void add_advice(struct buf *text, const struct repair_group *group,
                       const struct repair_item *item)
{
    bool is_bit = has_bit(buf_span(&item->before)) && !has_conflict(buf_span(&item->now));

    buf_add_text(text, "git -C ");
    text_add_shell(text, span_of(group->repository.top));
    buf_add_text(text, !item->old_name[0] ? " rm --cached -f -- "
                       : is_bit           ? " update-index --skip-worktree -- "
                                          : " reset -- ");
    text_add_shell(text, span_of(item->name));
}

static bool repair(struct repair_group *group, struct error *err)
{
    AUTO_GIT_INDEX struct git_index changes = {0};
    AUTO_BUF struct buf advice = {0};
    struct table_cursor cursor = {0};
    struct error why;

    if (!list_entries(&group->repository, &group->items, NULL, &why))
        return FAIL(err,
                    "cannot check that git in %s would commit no hidden file; make `git status` "
                    "work there, and commit nothing before the next run (%s)",
                    group->repository.top, why.text);
    for (const struct repair_item *item; (item = table_next(&group->items, &cursor));) {
        AUTO_FREE char *entries = choose_entries(group, item);
        if (!entries)
            continue;
        git_index_set(&changes, item->name, entries);
        if (!buf_len(&advice))
            add_advice(&advice, group, item);
    }
    if (changes.paths.count && !index_set_entries(&group->repository, &changes, &why))
        return FAIL(err,
                    "cannot repair git's index, so `git commit -a` could commit the hidden file "
                    "%s%s (%s); before you commit, run `%s`",
                    changes.paths.items[0], changes.paths.count > 1 ? " and others" : "", why.text,
                    buf_text(&advice));
    for (size_t i = 0; i < changes.paths.count; i++)
        announce(table_get(&group->items, span_of(changes.paths.items[i])));
    return true;
}

static bool save_repair(const struct guard_record *guards, const struct repair_group *group,
                        struct error *err)
{
    AUTO_FREE char *directory = path_join(guards->state, REPAIRS);
    AUTO_FREE char *path = mem_format("%s/%s-%" PRIu64, directory, basename(guards->directory),
                                      version_at(group->repository.top).inode);
    AUTO_BUF struct buf text = {0};
    struct table_cursor cursor = {0};

    TRY(file_make_directory(directory, 0700, err));
    buf_printf(&text, FORMAT "%c%s%c", 0, group->repository.top, 0);
    for (struct repair_item *item; (item = table_next(&group->items, &cursor));)
        buf_printf(&text, "%s%c%s%c%s%c%s%c", item->name, 0, item->path, 0, item->old_name, 0,
                   buf_text(&item->before), 0);
    return file_replace(path, buf_span(&text), 0600, err);
}

static void review_group(const struct guard_record *guards, struct repair_group *group)
{
    struct error why;

    if (group->is_broken) {
        struct table_cursor cursor = {0};
        for (struct repair_item *item; (item = table_next(&group->items, &cursor));)
            buf_add_text(&item->before, item->old_name[0] ? UNKNOWN_ENTRY : "");
        if (!save_repair(guards, group, &why))
            log_line("warning: %s", why.text);
        log_line("%s is no working repository any more; if you restore it, run Postern there "
                 "before you commit, so that git tracks no hidden file",
                 group->repository.top);
        return;
    }
    read_saved(guards, group);
    if (repair(group, &why))
        return;
    log_line("warning: %s", why.text);
    if (save_repair(guards, group, &why))
        log_line("the next run tries that again, and does not start until it succeeds");
    else
        log_line("warning: %s", why.text);
}

static bool retry(const char *path, const struct plan *plan, struct error *err)
{
    AUTO_BUF struct buf text = {0};

    if (!file_read(path, RECORD_MAX, &text, err))
        return errno == ENOENT;
    struct span rest = buf_span(&text);
    if (!span_equal(span_take_until(&rest, 0), SPAN(FORMAT)))
        return FAIL(err,
                    "%s is damaged or from a later Postern; upgrade Postern, or remove it and "
                    "look for hidden files in `git status`",
                    path);
    AUTO_FREE char *top = span_dup(span_take_until(&rest, 0));
    AUTO_FREE char *git = path_join(top, ".git");
    struct repair_group *group = NEW(struct repair_group);
    bool is_shown = false, is_done;
    while (rest.len) {
        struct span name = span_take_until(&rest, 0), file = span_take_until(&rest, 0);
        struct repair_item *item = add_item(group, name, file, span_take_until(&rest, 0));
        buf_add(&item->before, span_take_until(&rest, 0));
        is_shown |= plan && plan_shows(plan, item->path);
    }
    /* Do not refuse the run if `.git` is missing. Keep the repair, as `.git` may come back. */
    bool has_git = access(git, F_OK) == 0 || errno != ENOENT;
    if (repository_at(&group->repository, top))
        is_done = repair(group, err);
    else
        is_done =
            (access(top, F_OK) < 0 && errno == ENOENT) ||
            FAIL(err, "cannot open %s to repair its index; make `git status` work there", git);
    group_free(group);
    if (is_done)
        unlink(path);
    return is_done || !has_git || !plan || !(is_shown || plan_shows(plan, top));
}

bool index_repair_retry(const char *state, const struct plan *plan, struct error *err)
{
    AUTO_FREE char *directory = path_join(state, REPAIRS);
    AUTO_STRLIST struct strlist names = {0};

    TRY(state_file_list(directory, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(directory, names.items[i]);
        /* A name with a dot is a file that is still being written. */
        TRY(strchr(names.items[i], '.') || retry(path, plan, err));
    }
    return true;
}

void index_repair_review(const struct guard_record *guards, const struct strlist *named)
{
    AUTO_FREE char *record = path_join(guards->directory, RECORD);
    AUTO_BUF struct buf text = {0};
    struct repair_search search = {guards};
    struct table_cursor cursor = {0};
    AUTO_PATH_TABLE struct table tops = {0};  /* by inode */
    AUTO_PATH_TABLE struct table names = {0}; /* by inode */
    struct error ignored;

    /* This run may have restored a repository that an earlier one left broken. */
    (void)!index_repair_retry(guards->state, NULL, &ignored);
    if (!file_read(record, RECORD_MAX, &text, &ignored) || !buf_len(&text) || !git_is_installed())
        return;
    search.began = version_birth_time(guards->directory);
    buf_text(&text);
    for (struct span rest = buf_span(&text); rest.len;) {
        struct span path = span_take_until(&rest, 0), top = span_take_until(&rest, 0);
        bool is_tracked = span_take_prefix(&path, SPAN("T"));
        uint64_t inode = 0;
        if (!span_to_number(span_take_until(&path, ' '), UINT64_MAX, &inode) || !path.len)
            break;
        const char *name = is_tracked ? path.ptr + top.len + 1 : NULL;
        add_file(&search, path.ptr, top.ptr, name);
        if (version_at(path.ptr).inode == inode)
            continue;
        table_put(&tops, TABLE_KEY(inode), (char *)top.ptr);
        if (name)
            table_put(&names, TABLE_KEY(inode), (char *)name);
    }
    for (size_t i = 0; tops.count && i < named->count; i++) {
        uint64_t inode = version_at(named->items[i]).inode;
        const char *top = table_get(&tops, TABLE_KEY(inode));
        if (top)
            add_file(&search, named->items[i], top, table_get(&names, TABLE_KEY(inode)));
    }
    for (struct repair_group *group; (group = table_next(&search.groups, &cursor));)
        review_group(guards, group);
    table_free(&search.groups, group_free);
}
