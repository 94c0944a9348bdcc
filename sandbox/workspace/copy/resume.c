#include "sandbox/workspace/copy/resume.h"

#include <unistd.h>

#include "common/state.h"
#include "sandbox/files/tree.h"
#include "sandbox/workspace/copy/merged.h"

/* How the resumed copy shows one path of the layers. */
struct resume_choice {
    bool is_git;
    bool is_unapplied; /* the layers' version must show */
    bool is_stale;     /* the host's version must show, and it differs */
    bool has_unapplied_below, has_stale_below;
    mode_t mode; /* in the temporary layer: 0 for nothing, S_IFCHR for a whiteout */
    bool is_opaque;
};

static bool is_git_directory(const struct change *change)
{
    if (!change->relative[0])
        return tree_is_git_dir(change->path);
    return strcmp(basename(change->path), ".git") == 0 &&
           (S_ISDIR(change->copy.mode) || S_ISDIR(change->host.mode));
}

static void compare(struct change *change, struct resume_choice *choice,
                    const struct baseline *baseline)
{
    if (choice->is_git || change->is_dropped) {
        choice->is_unapplied = true;
        return;
    }
    struct version base = baseline_version(baseline, change);
    /* Both sides made the directory. */
    if (S_ISDIR(change->host.mode) && S_ISDIR(change->copy.mode) && !S_ISDIR(base.mode)) {
        choice->is_stale = true;
        return;
    }
    choice->is_unapplied = !version_is_same(&base, &change->copy, change->source);
    if (!base.has_digest && change->host.size == base.size && !choice->is_unapplied &&
        base.size <= VERSION_DIGEST_MAX)
        version_add_digest(&base, change->source);
    choice->is_stale =
        !choice->is_unapplied && !version_is_unchanged(&base, &change->host, change->path);
}

static mode_t choose_mode(const struct change *change, const struct resume_choice *choice)
{
    bool is_host_directory = S_ISDIR(change->host.mode);

    if (choice->is_unapplied && change->copy.mode)
        return change->copy.mode;
    /* As after an apply, a deleted directory stays for the files that the user has put in it. */
    if (choice->is_unapplied && !choice->has_stale_below)
        return change->host.mode ? S_IFCHR : 0;
    if (!choice->has_unapplied_below)
        return 0;
    return is_host_directory ? change->host.mode : change->copy.mode;
}

/* Fills `choices`, and returns whether the layers show any file that the host has replaced. */
static bool choose(struct change_list *list, struct resume_choice *choices,
                   const struct baseline *baseline)
{
    bool is_any_stale = false;

    for (size_t i = 0; i < list->count; i++) {
        struct change *change = &list->items[i];
        choices[i].is_git = choices[change->parent].is_git || is_git_directory(change);
        if (change->parent != i)
            compare(change, &choices[i], baseline);
    }
    for (size_t i = list->count; i-- > 0;) {
        const struct change *change = &list->items[i];
        struct resume_choice *choice = &choices[i], *parent = &choices[change->parent];
        if (change->parent == i) {
            is_any_stale |= choice->has_stale_below;
            continue;
        }
        choice->mode = choose_mode(change, choice);
        choice->is_opaque = choice->mode && !S_ISDIR(choice->mode);
        /* A directory that the agent still needs covers any file that the user put in its place. */
        choice->is_stale &= !choice->mode || S_ISDIR(change->host.mode);
        parent->has_unapplied_below |= choice->mode != 0;
        parent->has_stale_below |=
            !choice->is_opaque && (choice->is_stale || choice->has_stale_below);
    }
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].parent != i && choices[list->items[i].parent].is_opaque)
            choices[i] = (struct resume_choice){.is_opaque = true};
    }
    return is_any_stale;
}

static bool make_entry(int top, const struct change *change, mode_t mode)
{
    if (S_ISDIR(mode))
        return mkdirat(top, change->relative, S_IRWXU) == 0;
    if (!change->copy.mode)
        return mknodat(top, change->relative, S_IFCHR, 0) == 0;
    return linkat(AT_FDCWD, change->source, top, change->relative, 0) == 0;
}

static bool finish_directory(int top, const struct change *change, mode_t mode)
{
    uint64_t time = S_ISDIR(change->copy.mode) ? change->copy.modified : change->host.modified;
    return fchmodat(top, change->relative, mode & ALLPERMS, 0) == 0 &&
           tree_set_time(top, change->relative, time);
}

/* Creates the temporary layer of the root whose changes are those from `first` up to `end`. */
static bool make_layer(const char *directory, const struct change_list *list,
                       const struct resume_choice *choices, size_t first, size_t end,
                       struct error *err)
{
    TRY(file_make_directory(directory, STATE_DIRECTORY_MODE, err));
    AUTO_FD int top = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    size_t at = first + 1;

    while (at < end && (!choices[at].mode || make_entry(top, &list->items[at], choices[at].mode)))
        at++;
    if (at == end) {
        do
            at--;
        while (at > first && (!S_ISDIR(choices[at].mode) ||
                              finish_directory(top, &list->items[at], choices[at].mode)));
    }
    return at == first ||
           FAIL_ERRNO(err, "cannot resume the copy with %s in %s", list->items[at].path, directory);
}

static bool make_layers(const struct copy *copy, const struct change_list *list,
                        const struct resume_choice *choices, struct error *err)
{
    for (size_t root = 0, first = 0, end = 1; first < list->count; root++, first = end++) {
        AUTO_FREE char *directory = mem_format("%s/" COPY_UNAPPLIED "/%zu", copy->directory, root);
        while (end < list->count && list->items[end].parent != end)
            end++;
        TRY(make_layer(directory, list, choices, first, end, err));
    }
    return true;
}

bool resume_prepare(struct copy *copy, struct error *err)
{
    AUTO_BASELINE struct baseline baseline = {0};
    AUTO_CHANGE_LIST struct change_list list = {0};
    AUTO_BUF struct buf covered = {0};
    AUTO_BUF struct buf records = {0};

    TRY(resume_end(copy, err) && baseline_load(&baseline, copy, err) &&
        layers_scan(copy, 0, &list, err));
    /* Store these bases, because the run moves the copy's HEAD past the commits that prove them. */
    merged_update_bases(&baseline, copy, &list, &records);
    TRY(baseline_save_records(copy, &records, err));
    AUTO_FREE struct resume_choice *choices = mem_array(list.count, sizeof choices[0]);
    bool reads_host = choose(&list, choices, &baseline) || baseline.has_applies;

    for (size_t i = 0; i < list.count; i++) {
        if (!choices[i].is_stale)
            baseline_add_covered(&covered, list.items[i].path,
                                 reads_host ? choices[i].is_opaque : list.items[i].is_opaque);
    }
    /* The links come first, since clearing the upper layer moves their sources. */
    return baseline_save_covered(copy, &covered, err) &&
           (!reads_host || (make_layers(copy, &list, choices, err) && copy_clear_upper(copy, err)));
}

bool resume_end(const struct copy *copy, struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, COPY_UNAPPLIED);
    return tree_remove(AT_FDCWD, path, err);
}
