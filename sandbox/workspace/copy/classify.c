#include "sandbox/workspace/copy/classify.h"

#include "common/token.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/workspace/commits/commits.h"
#include "sandbox/workspace/copy/path_marks.h"

/* The three-way comparison of one path: its base, the host and the copy. */
static void compare_versions(struct change *change, const struct baseline *baseline)
{
    const struct version base = baseline_version(baseline, change);
    bool is_made_twice =
        S_ISDIR(change->host.mode) && S_ISDIR(change->copy.mode) && !S_ISDIR(base.mode);

    /* overlayfs copies a whole file when it is only touched, or opened for writing. */
    if (version_is_same(&base, &change->copy, change->source))
        return;
    change->is_agreed = is_made_twice || change_is_same_on_both_sides(change);
    change->differs = !change->is_agreed;
    change->is_conflict =
        change->differs && !version_is_unchanged(&base, &change->host, change->path);
}

/* Whether the agent copied or moved a stand-in here. On the host it would pass for the file. */
static bool is_stand_in(const struct change *change)
{
    AUTO_BUF struct buf text = {0};

    REQUIRE(S_ISREG(change->copy.mode) && tree_read_regular(change->source, MIB, &text));
    struct span all = buf_span(&text);
    return !all.len || span_search(all, SPAN(STAND_IN_VALUE)) < all.len || token_find(all).len;
}

/* A live run from a subdirectory has the rest of the working tree in an overlay. */
static bool was_in_overlay(const struct copy *copy, const char *path)
{
    return copy->kind == COPY_OVERLAY ||
           (path_is_within(path, copy->roots.items[0]) && !path_is_within(path, copy->workspace));
}

static const struct change *find_change(struct classifier *classifier, const char *path)
{
    const struct change_list *list = classifier->list;

    for (size_t i = classifier->by_path.count ? list->count : 0; i < list->count; i++)
        table_put(&classifier->by_path, span_of(list->items[i].path), &list->items[i]);
    return table_get(&classifier->by_path, span_of(path));
}

/* Whether the host or the copy has `name` in the directory. */
static bool has_entry(struct classifier *classifier, const char *directory, const char *name)
{
    AUTO_FREE char *path = tree_join(directory, name);
    const struct change *change = find_change(classifier, path);
    return (change && change->copy.mode) || version_at(path).mode;
}

/*
 * Git recognizes a repository of any name by its contents, and applies its settings whenever git is
 * run there. The parts can arrive one by one, as files, index entries or commits, and over several
 * applies. Every repository needs a HEAD, so a new HEAD is guarded wherever it is.
 */
static bool is_bare_setting(struct classifier *classifier, const char *path)
{
    const char *name = basename(path);
    bool is_setting = git_key_matches(name, names_git_settings);

    REQUIRE(is_setting || git_key_matches(name, GIT_LIST("HEAD", "objects", "refs")));
    AUTO_FREE char *directory = path_parent(path);
    bool has_head = strcmp(name, "HEAD") == 0 || has_entry(classifier, directory, "HEAD");
    if (!is_setting)
        return has_head && !version_at(path).mode;
    return has_head || (has_entry(classifier, directory, "objects") &&
                        has_entry(classifier, directory, "refs"));
}

/* P7: one rule for files, index entries and commits. It adds to the rule of file_names.h. */
static bool is_guarded_here(struct classifier *classifier, const char *path, bool is_link)
{
    unsigned marks = path_marks_get(&classifier->baseline->marks, path);
    return (marks & MARK_GUARDED) || (is_link && (marks & MARK_LEADS_TO_GUARDED)) ||
           is_bare_setting(classifier, path);
}

static bool has_text(const char *path, const char *text)
{
    AUTO_BUF struct buf found = {0};
    return S_ISREG(version_at(path).mode) && tree_read_at(AT_FDCWD, path, 2 * PATH_MAX, &found) &&
           span_equal(git_path_in(buf_span(&found)), span_of(text));
}

/*
 * P7: whether this is the `.git` file that `git worktree add` writes. It leads to the settings of
 * the enclosing repository, which were reviewed when the live run ended. The directory must be new:
 * in an existing directory, the file could turn the host's files into hooks.
 */
static bool is_new_worktrees_file(const struct copy *copy, const struct change *change)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_FREE char *top = path_parent(change->relative);
    AUTO_FREE char *directory = path_parent(change->path);
    AUTO_BUF struct buf text = {0};

    REQUIRE(S_ISREG(change->copy.mode) && !version_at(directory).mode &&
            strchr(change->relative, '/') && !names_is_guarded(top) &&
            tree_read_regular(change->source, PATH_MAX, &text) &&
            repository_at(&repository, copy->roots.items[0]));
    AUTO_FREE char *start = mem_format("gitdir: %s/worktrees/", repository.common_dir);
    struct span name = git_path_in(buf_span(&text));
    REQUIRE(span_take_prefix(&name, span_of(start)) && name.len && name.ptr[0] != '.' &&
            !span_contains(name, '/') && !span_contains(name, 0));
    AUTO_FREE char *back =
        mem_format("%s/worktrees/%.*s/gitdir", repository.common_dir, SPAN_ARGS(name));
    AUTO_FREE char *common =
        mem_format("%s/worktrees/%.*s/commondir", repository.common_dir, SPAN_ARGS(name));
    return has_text(back, change->path) && has_text(common, "../..");
}

/* Of held changes, only those from the outer tree (outer_tree.h) can be unguarded. */
static bool is_guarded_path(const struct classifier *classifier, const struct change *change)
{
    const struct copy *copy = classifier->copy;

    if (copy->kind != COPY_HELD)
        return names_is_guarded(change->relative);
    /* commits.h does not check git directories in held changes, so all their files are guarded. */
    if (!path_is_within(change->path, copy->roots.items[0]) ||
        path_is_within(change->path, copy->workspace) ||
        path_find_nearest(&classifier->held, span_of(change->path)) ||
        strstr(change->path + strlen(copy->roots.items[0]), "/.git/"))
        return true;
    return strcmp(basename(change->path), ".git") == 0 ? !is_new_worktrees_file(copy, change)
                                                       : names_is_guarded(change->relative);
}

static bool is_dot_git(const struct change *change)
{
    return strcmp(basename(change->path), ".git") == 0;
}

enum commits_protection classify_protection(void *context, const char *path, bool is_link)
{
    struct classifier *classifier = context;
    enum commits_protection found = COMMITS_UNPROTECTED;
    AUTO_FREE char *rest = mem_strdup(path);

    for (char *slash; (slash = strrchr(rest, '/')); *slash = 0, is_link = false) {
        const struct change *change = find_change(classifier, rest);
        if (change && change == &classifier->list->items[change->parent])
            break;
        if (path_marks_get(&classifier->baseline->marks, rest) & MARK_HIDDEN)
            return COMMITS_HIDDEN_PATH;
        /* Not all of .claude is guarded, so leave that name to file_names.h. */
        if (strcmp(slash + 1, ".claude") != 0 && is_guarded_here(classifier, rest, is_link))
            found = COMMITS_GUARDED_PATH;
    }
    return found;
}

void classifier_free(struct classifier *classifier)
{
    table_free(&classifier->held, NULL);
    table_free(&classifier->by_path, NULL);
}

void classify_paths(struct classifier *classifier, const struct strlist *selected)
{
    const struct baseline *baseline = classifier->baseline;

    for (size_t i = 0; i < classifier->list->count; i++) {
        struct change *change = &classifier->list->items[i];
        const struct change *parent = &classifier->list->items[change->parent];
        unsigned marks = path_marks_get(&baseline->marks, change->path);

        change->is_git = classifier->commits && commits_add(classifier->commits, change->path);
        if (change == parent) {
            change->is_selected = !selected->count || path_is_within_any(change->path, selected);
            change->is_git = false;
            continue;
        }
        change->is_selected = parent->is_selected || strlist_has(selected, change->path);
        change->is_hidden = parent->is_hidden || (marks & MARK_HIDDEN);
        /* A parent that is guarded by name is left to file_names.h: see .claude/worktrees. */
        change->is_guarded =
            parent->is_guarded && !names_is_guarded(parent->relative) &&
            (!change->is_git || (is_dot_git(change) && !S_ISDIR(change->copy.mode)));
        /* In a git directory, commits_treatment guards every link and all but a list of names. */
        if (!change->is_git)
            change->is_guarded |=
                is_guarded_here(classifier, change->path, S_ISLNK(change->copy.mode)) ||
                is_guarded_path(classifier, change);
        change->is_guarded |= is_dot_git(change) && !change->host.mode && (marks & MARK_GUARDED);
        /* Creating this path would replace a guarded file or link with a directory. */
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
    /* With write permission on a git directory, other users could add hooks. */
    change->is_guarded |= S_ISDIR(change->host.mode) && S_ISDIR(change->copy.mode) &&
                          lets_others_write(change->host.mode, change->copy.mode);
}

static void classify_change(const struct classifier *classifier, struct change *change)
{
    const struct baseline *baseline = classifier->baseline;
    if (change->is_dropped || change->is_hidden) {
        change->differs = S_ISDIR(change->copy.mode) ? change->is_dropped
                                                     : change->copy.mode || change->host.mode;
    } else {
        compare_versions(change, baseline);
        /* P8: the agent's git may have restored the version that the user's commits replaced. */
        change->is_conflict |= change->differs && classifier->commits &&
                               !baseline_is_applied(baseline, change->path) &&
                               commits_is_outdated(classifier->commits, change->path);
    }
    if (!change->differs || !names_is_hidden(change->path))
        return;
    /* A credential file that the user made during the run has no MARK_HIDDEN, but is a conflict. */
    if (version_has_contents(&change->host))
        change->is_hidden |= change->is_conflict;
    else if (was_in_overlay(classifier->copy, change->path))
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
        is_guarded = path_marks_get(&baseline->marks, path) & MARK_GUARDED;
    return is_guarded;
}

/*
 * A linked worktree has its own .claude and .mcp.json. If such a file equals the user's file at the
 * same place in the workspace, adding or removing the worktree lets nothing new run.
 */
static bool is_users_own(const struct classifier *classifier, const struct change *change,
                         const struct change *checkout)
{
    const char *top = classifier->copy->roots.items[0];
    const char *relative = change->path + strlen(checkout->path) + 1;
    bool is_removed = !checkout->copy.mode;
    struct version version = is_removed ? change->host : change->copy;
    AUTO_FREE char *path = tree_join(top, relative);

    REQUIRE(!checkout->is_guarded && !is_dot_git(change) && !strstr(change->relative, "/.git/") &&
            is_guarded_in(classifier->baseline, top, relative));
    if (is_removed && S_ISDIR(version.mode))
        return true;
    /* Accept only regular files, because the same link would lead elsewhere from here. */
    struct version own = version_at(path);
    REQUIRE(S_ISREG(version.mode) && S_ISREG(own.mode) && (is_removed || !change->host.mode) &&
            own.size == version.size && !((own.mode ^ version.mode) & S_IXUSR) &&
            !lets_others_write(own.mode | S_IWGRP, version.mode));
    own.mode = version.mode;
    version_add_digest(&own, path);
    return version_is_same(&own, &version, is_removed ? change->path : change->source);
}

void classify_contents(struct classifier *classifier)
{
    struct change_list *list = classifier->list;
    AUTO_FREE bool *is_checkout = mem_array(list->count, sizeof is_checkout[0]);

    for (size_t i = 0; i < list->count; i++) {
        struct change *change = &list->items[i];
        if (change->parent == i)
            continue;
        if (change->is_git)
            take_treatment(change, &list->items[change->parent], classifier->commits);
        if (!change->is_git)
            classify_change(classifier, change);
        is_checkout[change->parent] |= is_dot_git(change) && !change->is_guarded;
    }
    for (size_t i = 0; i < list->count; i++) {
        struct change *change = &list->items[i];
        const struct change *checkout =
            change->is_guarded && change->differs ? find_checkout(list, change, is_checkout) : NULL;
        if (checkout && is_users_own(classifier, change, checkout))
            change->is_guarded = false;
    }
}
