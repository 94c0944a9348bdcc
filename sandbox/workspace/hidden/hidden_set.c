#include "sandbox/workspace/hidden/hidden_set.h"

#include <stdlib.h>

#include "common/encode.h"
#include "common/log.h"
#include "common/writable.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/tracked.h"
#include "sandbox/plan/expose.h"
#include "sandbox/workspace/guard/guard_record.h"
#include "sandbox/workspace/hidden/authored.h"
#include "sandbox/workspace/hidden/stand_in.h"

/* How many files the line at the start names. */
#define NAMED_MAX 10
/* The stored reason for a file that git's settings include. */
#define INCLUDED "included"
#define OBJECT_NAME_MIN 40

void hidden_file_free(void *pointer)
{
    struct hidden_file *file = pointer;
    if (!file)
        return;
    mem_free(file->path);
    mem_free(file->top);
    buf_free(&file->committed);
    mem_free(file);
}

const struct hidden_file *hidden_find(const struct hidden *hidden, const char *path)
{
    return table_get(&hidden->files, span_of(path));
}

static int compare_files(const void *a, const void *b)
{
    const char *first = (*(const struct hidden_file *const *)a)->path;
    const char *second = (*(const struct hidden_file *const *)b)->path;
    ptrdiff_t deeper = (strrchr(first, '/') - first) - (strrchr(second, '/') - second);
    return deeper ? (deeper > 0) - (deeper < 0) : strcmp(first, second);
}

const struct hidden_file **hidden_set_list(const struct hidden *hidden)
{
    const struct hidden_file **files = mem_array(hidden->files.count + 1, sizeof(void *));
    struct table_cursor cursor = {0};
    for (size_t i = 0; i < hidden->files.count; i++)
        files[i] = table_next(&hidden->files, &cursor);
    qsort(files, hidden->files.count, sizeof(void *), compare_files);
    return files;
}

/* The user's lists and the policy's, by real path. */
struct path_lists {
    struct table show, blank, sources, dotenv_sources;
};

static void add_real(struct table *set, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    if (real)
        table_put(set, span_of(real), set);
}

static void add_all_real(struct table *set, const struct strlist *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        add_real(set, paths->items[i]);
}

/* The real path, unless it passes an agent's link (P7): that could lead to a hidden file. */
static char *resolve_without_agent(const struct plan *plan, const char *path)
{
    AUTO_STRLIST struct strlist links = {0};
    AUTO_FREE char *real = path_trace_links(path, &links);
    for (size_t i = 0; i < links.count; i += 2) {
        if (expose_is_agents(plan, links.items[i]))
            return NULL;
    }
    return TAKE(real);
}

/* If `path` is an agent's link, only the link is shown. Its target can still be hidden. */
static char *resolve_shown(const struct plan *plan, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *directory = resolve_without_agent(plan, parent);
    return directory ? resolve_without_agent(plan, path) ?: path_join(directory, basename(path))
                     : NULL;
}

bool hidden_is_shown(const struct hidden *hidden, const struct plan *plan, const char *path)
{
    for (size_t i = 0; i < hidden->show.count; i++) {
        AUTO_FREE char *shown = resolve_shown(plan, hidden->show.items[i]);
        if (shown && strcmp(shown, path) == 0)
            return true;
    }
    return false;
}

static void lists_fill(struct path_lists *lists, const struct hidden *hidden,
                       const struct plan *plan)
{
    for (size_t i = 0; i < hidden->show.count; i++) {
        AUTO_FREE char *shown = resolve_shown(plan, hidden->show.items[i]);
        if (shown)
            table_put(&lists->show, span_of(shown), lists);
    }
    add_all_real(&lists->blank, &hidden->blank);
    add_all_real(&lists->sources, &hidden->sources);
    for (size_t i = 0; hidden->policy && i < hidden->policy->credential_count; i++) {
        const struct credential *credential = hidden->policy->credentials[i];
        for (size_t j = 0; j < credential->listed_count; j++) {
            if (credential->listed[j].kind == SOURCE_DOTENV)
                add_real(&lists->dotenv_sources, credential->listed[j].where);
        }
    }
}

static void lists_free(struct path_lists *lists)
{
    table_free(&lists->show, NULL);
    table_free(&lists->blank, NULL);
    table_free(&lists->sources, NULL);
    table_free(&lists->dotenv_sources, NULL);
}

static bool has(const struct table *set, const char *real)
{
    return table_get(set, span_of(real));
}

static bool is_listed(const struct path_lists *lists, const char *real)
{
    return has(&lists->blank, real) || has(&lists->sources, real);
}

/* A ref and a reflog both start with an object id. */
static bool starts_with_object_name(struct span text)
{
    return span_take_while(&text, hex_is_digit).len >= OBJECT_NAME_MIN && text.len &&
           strchr(" \n", text.ptr[0]);
}

/* A branch may be named prod.env. Check the content, as an agent can move a real .env there. */
static bool is_git_ref(const char *real)
{
    AUTO_BUF struct buf content = {0};
    REQUIRE(strstr(real, ".git/") && strstr(real, "/refs/") && tree_read_small(real, &content));
    struct span text = buf_span(&content);
    return !text.len || span_starts_with(text, SPAN("ref: refs/")) || starts_with_object_name(text);
}

static bool is_ssh_key(const char *real)
{
    return span_starts_with(span_of(basename(real)), SPAN("id_"));
}

static bool is_in_package_tests(const char *real)
{
    for (const char *test = real; (test = strstr(test, "/test")); test++) {
        AUTO_FREE char *above = span_dup(span_make(real, (size_t)(test - real)));
        if (names_is_in_package(above))
            return true;
    }
    return false;
}

/*
 * Packages ship such files by mistake, and SSH keys for their tests. A mount on one would make `npm
 * ci` fail (P8). But an agent can move a real .env into a package, so the content decides.
 */
static bool is_harmless_in_package(const char *real, enum name_kind kind)
{
    AUTO_BUF struct buf unwanted = {0};
    REQUIRE(names_is_in_package(real));
    if (kind == NAME_CREDENTIAL)
        return is_ssh_key(real) && is_in_package_tests(real);
    return !stand_in_for_file(&unwanted, real, kind, &(struct stand_in_placeholders){0});
}

const struct mount *hidden_find_mask(const struct plan *plan, const char *real)
{
    const struct mount *mount = plan_mount_over(plan, real);
    bool is_text = mount && (mount->kind == MOUNT_TEXT || mount->kind == MOUNT_MASK);
    return is_text && strcmp(mount->path, real) == 0 ? mount : NULL;
}

/* Whether the agent would see the host's file if no mask covered it. */
static bool is_in_view(const struct hidden *hidden, const struct plan *plan, const char *real,
                       bool is_requested)
{
    return plan_shows(plan, real) ||
           (hidden_find_mask(plan, real) && (is_requested || hidden_find(hidden, real)));
}

/* The kind that the name of `path` gives to its target `real`, unless an exception applies. */
static enum name_kind kind_by_name(const struct path_lists *lists, const char *path,
                                   const char *real)
{
    enum name_kind kind = names_kind(path);
    bool is_exempt = !kind || has(&lists->show, path) || has(&lists->show, real) ||
                     is_git_ref(real) || is_harmless_in_package(real, kind);
    return is_exempt ? NAME_ORDINARY : kind;
}

static enum name_kind kind_by_record(const struct hidden *hidden, const struct path_lists *lists,
                                     const char *real)
{
    const struct remembered_file *old = remembered_find(&hidden->remembered, real);
    if (old && strcmp(old->reason, INCLUDED) == 0 && strlist_has(&hidden->configs, real))
        return NAME_ORDINARY;
    return old && !has(&lists->show, real) && !has(&lists->show, old->reason) ? old->kind
                                                                              : NAME_ORDINARY;
}

/* The kind as which `real`, the target of `path`, is hidden if git does not hold it. */
static enum name_kind choose_kind(const struct hidden *hidden, const struct path_lists *lists,
                                  const struct plan *plan, const char *path, const char *real)
{
    struct stat status;

    if (stat(real, &status) < 0 || !S_ISREG(status.st_mode) ||
        !is_in_view(hidden, plan, real, is_listed(lists, real)))
        return NAME_ORDINARY;
    /* All of a `file:` source is secret, even a part that looks like a key. */
    if (is_listed(lists, real))
        return has(&lists->dotenv_sources, real) && !has(&lists->blank, real) ? NAME_DOTENV
                                                                              : NAME_CREDENTIAL;
    return kind_by_name(lists, path, real)
               ?: kind_by_name(lists, real, real) ?: kind_by_record(hidden, lists, real);
}

/* Whether a move could unhide the file, as a move among a package's tests or git's refs can. */
static bool depends_on_place(const char *real)
{
    AUTO_BUF struct buf content = {0};
    return !names_is_hidden(basename(real)) || is_ssh_key(real) ||
           (tree_read_small(real, &content) && starts_with_object_name(buf_span(&content)));
}

/* Remembers each of `paths` that is hidden for more than its name, and forgets the shown ones. */
static bool remember(struct hidden *hidden, const struct path_lists *lists,
                     const struct strlist *paths, struct error *err)
{
    AUTO_FREE struct remembered_file *files = NULL;
    AUTO_STRLIST struct strlist reals = {0};
    size_t count = 0;

    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *real = realpath(paths->items[i], NULL);
        if (!real)
            continue;
        struct hidden_file *file = table_get(&hidden->files, span_of(real));
        enum name_kind named = kind_by_name(lists, paths->items[i], real);
        enum name_kind kind = named ?: kind_by_record(hidden, lists, real);
        if (file ? !kind || !depends_on_place(real) : kind || strlist_has(&hidden->configs, real))
            continue;
        if (file && named)
            file->is_remembered = false;
        *APPEND(files, count) =
            (struct remembered_file){real, paths->items[i], kind, file_id_of(real)};
        strlist_take(&reals, TAKE(real));
    }
    return remembered_update(&hidden->remembered, files, count, err);
}

/* Whether the agent of another run can write to the index at `top`. True when unsure. */
static bool is_open_to_other_run(const struct hidden *hidden, const struct plan *plan,
                                 const char *top)
{
    AUTO_FREE char *state =
        hidden->remembered.record ? path_parent(hidden->remembered.record) : NULL;
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_STRLIST struct strlist records = {0};
    struct error ignored;

    if (!top || !repository_at(&repository, top))
        return true;
    if (state)
        guard_record_list(state, &records);
    for (size_t i = 0; i < records.count; i++) {
        /* A run without a saved record has no agent yet, and may be about to take its lock. */
        if (!tree_has(records.items[i], "record") ||
            (plan->guards && strcmp(records.items[i], plan->guards->directory) == 0))
            continue;
        AUTO_GUARDS struct guard_record *other =
            guard_record_load(state, records.items[i], &ignored);
        if (!other || path_is_within_any(repository.git_dir, &other->roots))
            return true;
    }
    return false;
}

/* Completes the file's entry with git's answer, or removes the entry if git holds the content. */
static void use_git_state(struct hidden *hidden, const struct path_lists *lists,
                          const struct plan *plan, struct tracked *tracked)
{
    struct hidden_file *file = table_get(&hidden->files, span_of(tracked->path));
    bool is_blank = has(&lists->blank, file->path);

    /* P1: an agent could forge stages that list guesses, and learn which lines the file has. */
    if (tracked->is_unmerged &&
        (file->was_merged || is_open_to_other_run(hidden, plan, tracked->top))) {
        tracked->is_unchanged = false;
        tracked->is_unmerged = !file->was_merged;
        buf_clear(&tracked->committed);
    }
    file->top = TAKE(tracked->top);
    file->is_in_index = tracked->is_tracked;
    file->is_unmerged = tracked->is_unmerged;
    file->was_untracked |= !tracked->is_tracked;
    if (is_blank && tracked->is_tracked)
        log_line("warning: git tracks %s, so the agent can read it with `git show`; untrack it, or "
                 "do not hide it",
                 file->path);
    if (!is_listed(lists, file->path) &&
        (tracked->is_unchanged || (tracked->is_tracked && authored_has(file->path)))) {
        hidden_file_free(table_remove(&hidden->files, span_of(file->path)));
    } else if (tracked->is_tracked && !tracked->is_unchanged && !is_blank) {
        file->is_tracked = true;
        buf_add(&file->committed, buf_span(&tracked->committed));
    }
}

bool hidden_set_decide(struct hidden *hidden, const struct plan *plan, const struct strlist *paths,
                       struct error *err)
{
    AUTO(lists_free) struct path_lists lists = {0};
    AUTO_FREE struct tracked *chosen = NULL;
    AUTO_PATH_TABLE struct table seen = {0};
    size_t count = 0;

    lists_fill(&lists, hidden, plan);
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *real = realpath(paths->items[i], NULL);
        if (!real || has(&seen, real))
            continue;
        enum name_kind kind = choose_kind(hidden, &lists, plan, paths->items[i], real);
        const struct hidden_file *old = hidden_find(hidden, real);
        bool was_untracked = old && old->was_untracked, was_merged = old && old->was_merged;
        hidden_file_free(table_remove(&hidden->files, span_of(real)));
        if (!kind)
            continue;
        struct hidden_file *file = NEW(struct hidden_file);
        bool is_remembered = !is_listed(&lists, real) &&
                             !kind_by_name(&lists, paths->items[i], real) &&
                             !kind_by_name(&lists, real, real);
        *file = (struct hidden_file){TAKE(real), .kind = kind, .is_remembered = is_remembered,
                                     .was_untracked = was_untracked, .was_merged = was_merged};
        table_put(&hidden->files, span_of(file->path), file);
        table_put(&seen, span_of(file->path), file);
        APPEND(chosen, count)->path = file->path;
    }

    tracked_look_up(chosen, count, plan);
    for (size_t i = 0; i < count; i++) {
        use_git_state(hidden, &lists, plan, &chosen[i]);
        tracked_free(&chosen[i]);
    }
    return remember(hidden, &lists, paths, err);
}

/* The agent sees such a file without its credentials, so index_repair.h checks it too. */
static void add_include(struct hidden *hidden, const struct plan *plan, const char *path)
{
    AUTO(tracked_free) struct tracked tracked = {path};

    tracked_look_up(&tracked, 1, plan);
    if (hidden_find(hidden, path) || (tracked.is_tracked && tracked.is_unchanged))
        return;
    struct hidden_file *file = NEW(struct hidden_file);
    *file =
        (struct hidden_file){mem_strdup(path), TAKE(tracked.top), .is_in_index = tracked.is_tracked,
                             .was_untracked = !tracked.is_tracked};
    hidden_file_free(table_put(&hidden->includes, span_of(path), file));
}

/* P7: only an include identifies such a file, and an agent can make the include unreadable. */
bool hidden_set_add_includes(struct hidden *hidden, const struct plan *plan, struct error *err)
{
    AUTO_FREE struct remembered_file *files = NULL;
    size_t count = 0;

    for (size_t i = 0; i < hidden->configs.count; i++) {
        char *path = hidden->configs.items[i];
        AUTO_BUF struct buf text = {0};
        AUTO_BUF struct buf clean = {0};
        struct error ignored;
        if (!strstr(path, ".git/") && plan_shows(plan, path) && tree_read_small(path, &text) &&
            git_config_sanitize(buf_span(&text), &clean, &ignored) &&
            !span_equal(buf_span(&text), buf_span(&clean)))
            *APPEND(files, count) =
                (struct remembered_file){path, (char *)INCLUDED, NAME_CREDENTIAL, file_id_of(path)};
    }
    for (size_t i = 0; i < count; i++)
        add_include(hidden, plan, files[i].path);
    return remembered_update(&hidden->remembered, files, count, err);
}

void hidden_format_paths(struct buf *line, const struct plan *plan, const struct strlist *paths)
{
    AUTO_STRLIST struct strlist names = {0};
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if (path_is_within(path, plan->directory) && strcmp(plan->directory, plan->home) != 0)
            STRLIST_ADD(&names, path + strlen(plan->directory) + 1);
        else if (path_is_within(path, plan->home))
            strlist_take(&names, mem_format("~%s", path + strlen(plan->home)));
        else
            STRLIST_ADD(&names, path);
    }
    path_list_format(line, &names, NAMED_MAX, NAMED_MAX);
}
