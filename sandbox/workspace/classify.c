#include "sandbox/workspace/classify.h"

#include "common/token.h"
#include "sandbox/path.h"
#include "sandbox/workspace/names.h"
#include "sandbox/workspace/tree.h"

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

    TRY(S_ISREG(change->copy.mode) && file_read(change->source, MIB, &text, &ignored));
    struct span all = buf_span(&text);
    return !all.len || span_search(all, SPAN("postern-hidden")) < all.len || token_find(all).len;
}

/* A live run from a subdirectory has the rest of the working tree in an overlay. */
static bool was_in_overlay(const struct copy *copy, const char *path)
{
    return copy->kind == COPY_OVERLAY ||
           (path_is_within(path, copy->roots.of[0]) && !path_is_within(path, copy->workspace));
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

/* Whether the host has `name` in the directory, or with `counts_copy` either side has. */
static bool has_entry(const struct change_list *list, size_t directory, const char *name,
                      bool counts_copy)
{
    for (size_t i = directory + 1;
         counts_copy && i < list->count && list->of[i].parent >= directory; i++) {
        const struct change *change = &list->of[i];
        if (change->parent == directory && change->copy.mode &&
            strcmp(basename(change->path), name) == 0)
            return true;
    }
    AUTO_FREE char *path = tree_join(list->of[directory].path, name);
    return version_at(path).mode != 0;
}

static bool is_git_dir(const struct change_list *list, size_t directory, bool counts_copy)
{
    return has_entry(list, directory, "HEAD", counts_copy) &&
           (has_entry(list, directory, "commondir", counts_copy) ||
            (has_entry(list, directory, "objects", counts_copy) &&
             has_entry(list, directory, "refs", counts_copy)));
}

/*
 * Git takes a directory of any name for a repository by what is in it, and obeys its settings for
 * whoever runs git there. So those are guarded, also in half of a repository, which a checkout can
 * complete; and so is what would complete a new one.
 */
static bool is_bare_setting(const struct change_list *list, size_t directory, const char *name)
{
    static const char *const parts[] = {"HEAD", "objects", "refs", NULL};

    if (is_among(name, names_git_settings))
        return has_entry(list, directory, "HEAD", true) ||
               (has_entry(list, directory, "objects", true) &&
                has_entry(list, directory, "refs", true));
    return is_among(name, parts) && is_git_dir(list, directory, true) &&
           !is_git_dir(list, directory, false);
}

static bool is_dot_git(const struct change *change)
{
    return strcmp(basename(change->path), ".git") == 0;
}

enum commits_protection classify_protection(void *context, const char *path)
{
    struct protections *protections = context;
    const struct change_list *list = protections->list;
    enum commits_protection found = COMMITS_UNPROTECTED;
    AUTO_FREE char *rest = mem_strdup(path);

    for (size_t i = protections->changes.count ? list->count : 0; i < list->count; i++)
        table_put(&protections->changes, span_of(list->of[i].path), &list->of[i]);
    for (char *slash; (slash = strrchr(rest, '/'));) {
        const struct change *change = table_get(&protections->changes, span_of(rest));
        unsigned marks = baseline_marks(protections->baseline, rest);
        if (change && change == &list->of[change->parent])
            break;
        if (marks & MARK_HIDDEN)
            return COMMITS_HIDDEN_PATH;
        /* A guarded directory's name may cover less than all of it, and names.h knows how much. */
        bool is_marked = (marks & MARK_GUARDED) && strcmp(slash + 1, ".claude") != 0;
        *slash = 0;
        const struct change *parent = table_get(&protections->changes, span_of(rest));
        if (is_marked || (parent && is_bare_setting(list, (size_t)(parent - list->of), slash + 1)))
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
    for (size_t i = 0; i < changes->list.count; i++) {
        struct change *change = &changes->list.of[i];
        const struct change *parent = &changes->list.of[change->parent];
        unsigned marks = baseline_marks(baseline, change->path);

        change->is_git = changes->commits && commits_add(changes->commits, change->path);
        if (change == parent) {
            change->is_selected = !options->paths.count;
            for (size_t at = 0; at < options->paths.count; at++)
                change->is_selected |= path_is_within(change->path, options->paths.of[at]);
            change->is_git = false;
            continue;
        }
        change->is_selected = parent->is_selected || words_has(&options->paths, change->path);
        change->is_hidden = parent->is_hidden || (marks & MARK_HIDDEN);
        /* A guarded directory's name may cover less than all of it: see .claude/worktrees. */
        change->is_guarded =
            parent->is_guarded && !names_is_guarded(parent->relative) &&
            (!change->is_git || (is_dot_git(change) && !S_ISDIR(change->copy.mode)));
        if (!change->is_git)
            change->is_guarded |=
                (marks & MARK_GUARDED) || names_is_guarded(change->relative) ||
                is_bare_setting(&changes->list, change->parent, basename(change->path)) ||
                changes->copy->kind == COPY_HELD;
        change->is_guarded |= (marks & MARK_LEADS_TO_GUARDED) && S_ISLNK(change->copy.mode);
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
         list->of[at].parent != at && !version_has_contents(&list->of[at].host);
         at = list->of[at].parent) {
        if (is_checkout[at])
            return &list->of[at];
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
    const char *top = changes->copy->roots.of[0];
    const char *relative = change->path + strlen(checkout->path) + 1;
    bool is_removed = !checkout->copy.mode;
    struct version version = is_removed ? change->host : change->copy;
    AUTO_FREE char *path = tree_join(top, relative);

    TRY(!checkout->is_guarded && !is_dot_git(change) && !strstr(change->relative, "/.git/") &&
        is_guarded_in(baseline, top, relative));
    if (is_removed && S_ISDIR(version.mode))
        return true;
    /* The same link would lead somewhere else from here. */
    struct version own = version_at(path);
    TRY(S_ISREG(version.mode) && S_ISREG(own.mode) && (is_removed || !change->host.mode) &&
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
        struct change *change = &list->of[i];
        if (change->parent == i)
            continue;
        if (change->is_git)
            take_treatment(change, &list->of[change->parent], changes->commits);
        if (!change->is_git)
            classify_change(changes, change, baseline);
        is_checkout[change->parent] |= is_dot_git(change) && !change->is_guarded;
    }
    for (size_t i = 0; changes->copy->kind == COPY_OVERLAY && i < list->count; i++) {
        struct change *change = &list->of[i];
        const struct change *checkout =
            change->is_guarded && change->differs ? find_checkout(list, change, is_checkout) : NULL;
        if (checkout && is_users_own(changes, change, checkout, baseline))
            change->is_guarded = false;
    }
}
