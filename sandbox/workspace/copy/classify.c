#include "sandbox/workspace/copy/classify.h"

#include "common/token.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_run.h"
#include "sandbox/util/path.h"

static bool is_same_on_both_sides(struct change *change)
{
    /* Sizes come first, so that no file is read only to learn that it grew. */
    if (change->host.size == change->copy.size)
        version_add_digest(&change->host, change->path);
    return version_is_same(&change->host, &change->copy, change->source);
}

/* The three-way comparison of one path: its base, the host and the copy. */
static void compare_versions(struct change *change, const struct baseline *baseline)
{
    const struct version base = baseline_version(baseline, change);
    bool is_made_twice =
        S_ISDIR(change->host.mode) && S_ISDIR(change->copy.mode) && !S_ISDIR(base.mode);

    /* overlayfs copies a whole file when it is only touched, or opened for writing. */
    if (version_is_same(&base, &change->copy, change->source))
        return;
    change->is_agreed = is_made_twice || is_same_on_both_sides(change);
    change->differs = !change->is_agreed;
    change->is_conflict =
        change->differs && !version_is_unchanged(&base, &change->host, change->path);
}

/* A mask that the agent copied or moved. On the host it would pass for the real file. */
static bool is_stand_in(const struct change *change)
{
    AUTO_BUF struct buf text = {0};
    struct error ignored;

    REQUIRE(S_ISREG(change->copy.mode) && file_read(change->source, MIB, &text, &ignored));
    struct span all = buf_span(&text);
    return !all.len || span_search(all, SPAN("postern-hidden")) < all.len || token_find(all).len;
}

/* A live run from a subdirectory has the rest of the working tree in an overlay. */
static bool was_in_overlay(const struct copy *copy, const char *path)
{
    return copy->kind == COPY_OVERLAY ||
           (path_is_within(path, copy->roots.items[0]) && !path_is_within(path, copy->workspace));
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

static const struct change *find_change(struct protections *protections, const char *path)
{
    const struct change_list *list = protections->list;

    for (size_t i = protections->changes.count ? list->count : 0; i < list->count; i++)
        table_put(&protections->changes, span_of(list->items[i].path), &list->items[i]);
    return table_get(&protections->changes, span_of(path));
}

/* Whether the host or the copy has `name` in the directory. */
static bool has_entry(struct protections *protections, const char *directory, const char *name)
{
    AUTO_FREE char *path = tree_join(directory, name);
    const struct change *change = find_change(protections, path);
    return (change && change->copy.mode) || version_at(path).mode;
}

/*
 * Git takes a directory of any name for a repository by what is in it, and obeys its settings for
 * whoever runs git there. The parts can arrive one by one, as files, staged or committed, and over
 * several applies. No repository does without a HEAD, so a new one is guarded wherever it is.
 */
static bool is_bare_setting(struct protections *protections, const char *path)
{
    const char *name = basename(path);
    bool is_setting = is_among(name, names_git_settings);

    REQUIRE(is_setting || is_among(name, GIT_LIST("HEAD", "objects", "refs")));
    AUTO_FREE char *directory = path_parent(path);
    bool has_head = strcmp(name, "HEAD") == 0 || has_entry(protections, directory, "HEAD");
    if (!is_setting)
        return has_head && !version_at(path).mode;
    return has_head || (has_entry(protections, directory, "objects") &&
                        has_entry(protections, directory, "refs"));
}

/* P7: the rule for files, index entries and commits alike. It adds to that of names.h. */
static bool is_guarded_here(struct protections *protections, const char *path, bool is_link)
{
    unsigned marks = baseline_marks(protections->baseline, path);
    return (marks & MARK_GUARDED) || (is_link && (marks & MARK_LEADS_TO_GUARDED)) ||
           is_bare_setting(protections, path);
}

static bool is_dot_git(const struct change *change)
{
    return strcmp(basename(change->path), ".git") == 0;
}

enum commits_protection classify_protection(void *context, const char *path, bool is_link)
{
    struct protections *protections = context;
    enum commits_protection found = COMMITS_UNPROTECTED;
    AUTO_FREE char *rest = mem_strdup(path);

    for (char *slash; (slash = strrchr(rest, '/')); *slash = 0, is_link = false) {
        const struct change *change = find_change(protections, rest);
        if (change && change == &protections->list->items[change->parent])
            break;
        if (baseline_marks(protections->baseline, rest) & MARK_HIDDEN)
            return COMMITS_HIDDEN_PATH;
        /* A guarded directory's name may cover less than all of it, and names.h knows how much. */
        if (strcmp(slash + 1, ".claude") != 0 && is_guarded_here(protections, rest, is_link))
            found = COMMITS_GUARDED_PATH;
    }
    return found;
}

void protections_free(struct protections *protections)
{
    table_free(&protections->changes, NULL);
}

void classify_paths(struct changes *changes, const struct baseline *baseline,
                    const struct changes_options *options)
{
    AUTO(protections_free) struct protections protections = {&changes->list, baseline};

    for (size_t i = 0; i < changes->list.count; i++) {
        struct change *change = &changes->list.items[i];
        const struct change *parent = &changes->list.items[change->parent];
        unsigned marks = baseline_marks(baseline, change->path);

        change->is_git = changes->commits && commits_add(changes->commits, change->path);
        if (change == parent) {
            change->is_selected = !options->paths.count;
            for (size_t at = 0; at < options->paths.count; at++)
                change->is_selected |= path_is_within(change->path, options->paths.items[at]);
            change->is_git = false;
            continue;
        }
        change->is_selected = parent->is_selected || strlist_has(&options->paths, change->path);
        change->is_hidden = parent->is_hidden || (marks & MARK_HIDDEN);
        /* A guarded directory's name may cover less than all of it: see .claude/worktrees. */
        change->is_guarded =
            parent->is_guarded && !names_is_guarded(parent->relative) &&
            (!change->is_git || (is_dot_git(change) && !S_ISDIR(change->copy.mode)));
        /* In a git directory, commits_treatment guards all but a list of names, and every link. */
        if (!change->is_git)
            change->is_guarded |=
                is_guarded_here(&protections, change->path, S_ISLNK(change->copy.mode)) ||
                changes_is_guarded_path(changes, change);
        change->is_guarded |= is_dot_git(change) && !change->host.mode && (marks & MARK_GUARDED);
        /* To make this path, its guarded directory would have to replace a file or link. */
        change->is_guarded |= parent->is_guarded && version_has_contents(&parent->host);
    }
}

static bool lets_others_write(mode_t before, mode_t after)
{
    return after & ~before & (S_IWGRP | S_IWOTH);
}

static void take_treatment(struct change *change, const struct change *parent,
                           const struct commits *commits)
{
    enum commits_treatment treatment = commits_treatment(commits, change->path);

    change->is_git = treatment == COMMITS_SKIP;
    change->is_guarded |=
        treatment == COMMITS_GUARDED || (parent->is_guarded && version_has_contents(&parent->host));
    /* Other users could then add hooks. */
    change->is_guarded |= S_ISDIR(change->host.mode) && S_ISDIR(change->copy.mode) &&
                          lets_others_write(change->host.mode, change->copy.mode);
}

static void classify_change(const struct changes *changes, struct change *change,
                            const struct baseline *baseline)
{
    if (change->is_dropped || change->is_hidden) {
        change->differs = S_ISDIR(change->copy.mode) ? change->is_dropped
                                                     : change->copy.mode || change->host.mode;
    } else {
        compare_versions(change, baseline);
        /* P8: the change may be the agent's git putting back what the user's commits replaced. */
        change->is_conflict |= change->differs && changes->commits &&
                               !baseline_is_applied(baseline, change->path) &&
                               commits_is_outdated(changes->commits, change->path);
    }
    if (!change->differs || !names_is_hidden(change->path))
        return;
    /* A credential file that the user made after the run began had no mask to be recorded by. */
    if (version_has_contents(&change->host))
        change->is_hidden |= change->is_conflict;
    else if (was_in_overlay(changes->copy, change->path))
        change->is_hidden |= is_stand_in(change);
}

/* The nearest checkout above the change, unless that is a root or replaces a file or link. */
static const struct change *find_checkout(const struct change_list *list,
                                          const struct change *change, const bool *is_checkout)
{
    for (size_t at = change->parent;
         list->items[at].parent != at && !version_has_contents(&list->items[at].host);
         at = list->items[at].parent) {
        if (is_checkout[at])
            return &list->items[at];
    }
    return NULL;
}

static bool is_guarded_in(const struct baseline *baseline, const char *top, const char *relative)
{
    bool is_guarded = names_is_guarded(relative);
    AUTO_FREE char *path = tree_join(top, relative);

    for (; !is_guarded && strlen(path) > strlen(top); *strrchr(path, '/') = 0)
        is_guarded = baseline_marks(baseline, path) & MARK_GUARDED;
    return is_guarded;
}

/*
 * A linked worktree has its own .claude and .mcp.json. Where those are just what the user has at
 * the same place in the workspace, making or removing the worktree lets nothing new run.
 */
static bool is_users_own(const struct changes *changes, const struct change *change,
                         const struct change *checkout, const struct baseline *baseline)
{
    const char *top = changes->copy->roots.items[0];
    const char *relative = change->path + strlen(checkout->path) + 1;
    bool is_removed = !checkout->copy.mode;
    struct version version = is_removed ? change->host : change->copy;
    AUTO_FREE char *path = tree_join(top, relative);

    REQUIRE(!checkout->is_guarded && !is_dot_git(change) && !strstr(change->relative, "/.git/") &&
            is_guarded_in(baseline, top, relative));
    if (is_removed && S_ISDIR(version.mode))
        return true;
    /* The same link would lead somewhere else from here. */
    struct version own = version_at(path);
    REQUIRE(S_ISREG(version.mode) && S_ISREG(own.mode) && (is_removed || !change->host.mode) &&
            own.size == version.size && !((own.mode ^ version.mode) & S_IXUSR) &&
            !lets_others_write(own.mode | S_IWGRP, version.mode));
    own.mode = version.mode;
    version_add_digest(&own, path);
    return version_is_same(&own, &version, is_removed ? change->path : change->source);
}

void classify_contents(struct changes *changes, const struct baseline *baseline)
{
    struct change_list *list = &changes->list;
    AUTO_FREE bool *is_checkout = mem_array(list->count, sizeof is_checkout[0]);

    for (size_t i = 0; i < list->count; i++) {
        struct change *change = &list->items[i];
        if (change->parent == i)
            continue;
        if (change->is_git)
            take_treatment(change, &list->items[change->parent], changes->commits);
        if (!change->is_git)
            classify_change(changes, change, baseline);
        is_checkout[change->parent] |= is_dot_git(change) && !change->is_guarded;
    }
    for (size_t i = 0; i < list->count; i++) {
        struct change *change = &list->items[i];
        const struct change *checkout =
            change->is_guarded && change->differs ? find_checkout(list, change, is_checkout) : NULL;
        if (checkout && is_users_own(changes, change, checkout, baseline))
            change->is_guarded = false;
    }
}
