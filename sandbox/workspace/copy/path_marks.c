#include "sandbox/workspace/copy/path_marks.h"

#include <stdlib.h>
#include <unistd.h>

#include "sandbox/files/file_names.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/view/git_paths.h"

struct marked_path {
    unsigned set;
    char path[];
};

unsigned path_marks_get(const struct table *marks, const char *path)
{
    const struct marked_path *marked = table_get(marks, span_of(path));
    return marked ? marked->set : 0;
}

static void add_marks(struct table *marks, struct span path, unsigned set)
{
    struct marked_path *marked = table_get(marks, path);
    if (!marked) {
        marked = mem_alloc(sizeof *marked + path.len + 1);
        memcpy(marked->path, path.ptr, path.len);
        table_put(marks, path, marked);
    }
    marked->set |= set;
}

bool path_marks_load(struct table *marks, const struct copy *copy, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    TRY(copy_read_file(copy, "marks", &text, err));
    for (struct span rest = buf_span(&text); rest.len;) {
        unsigned set = (unsigned)(span_take(&rest, 1).ptr[0] - '0');
        add_marks(marks, span_take_until(&rest, 0), set);
    }
    return true;
}

/*
 * Marks the target of a guarded path, and each link and directory on the way, whether or not they
 * exist. Returns whether the target exists on the host.
 */
static bool mark_guarded(struct table *marks, const char *guarded)
{
    AUTO_FREE char *unread = mem_strdup(guarded);
    AUTO_BUF struct buf path = {0};
    int links = 0;

    for (struct span rest = span_of(unread); rest.len && links < FILE_LINKS_MAX;) {
        struct span name = span_take_until(&rest, '/');
        size_t above = buf_len(&path);
        char target[PATH_MAX];

        if (span_equal(name, SPAN("..")) && above)
            buf_truncate(&path, (size_t)(strrchr(buf_text(&path), '/') - buf_bytes(&path)));
        if (!name.len || span_equal(name, SPAN(".")) || span_equal(name, SPAN("..")))
            continue;
        buf_printf(&path, "/%.*s", SPAN_ARGS(name));
        add_marks(marks, buf_span(&path), MARK_LEADS_TO_GUARDED);
        ssize_t length = readlink(buf_text(&path), target, sizeof target);
        if (length <= 0)
            continue;
        add_marks(marks, buf_span(&path), MARK_GUARDED);
        buf_truncate(&path, target[0] == '/' ? 0 : above);
        char *next = mem_format("%.*s/%.*s", (int)length, target, SPAN_ARGS(rest));
        mem_free(unread);
        unread = next;
        rest = span_of(unread);
        links++;
    }
    add_marks(marks, buf_span(&path), MARK_GUARDED);
    return version_at(buf_text(&path)).mode != 0;
}

static bool write_marks(struct table *marks, const struct copy *copy, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    struct table_cursor cursor = {0};

    for (const struct marked_path *marked; (marked = table_next(marks, &cursor));)
        buf_printf(&text, "%c%s%c", '0' + marked->set, marked->path, 0);
    return copy_write_file(copy, "marks", &text, err);
}

bool path_marks_list_shown(const struct copy *copy, struct strlist *paths, struct error *err)
{
    AUTO(path_marks_free) struct table marks = {0};
    struct table_cursor cursor = {0};

    TRY(path_marks_load(&marks, copy, err));
    for (const struct marked_path *marked; (marked = table_next(&marks, &cursor));) {
        if (marked->set & MARK_SHOWN)
            STRLIST_ADD(paths, marked->path);
    }
    return true;
}

bool path_marks_save_shown(const struct copy *copy, const struct strlist *paths, struct error *err)
{
    AUTO(path_marks_free) struct table marks = {0};

    TRY(path_marks_load(&marks, copy, err));
    for (size_t i = 0; i < paths->count; i++)
        add_marks(&marks, span_of(paths->items[i]), MARK_SHOWN);
    return write_marks(&marks, copy, err);
}

bool path_marks_save_run(const struct copy *copy, const struct strlist *hidden,
                         const struct strlist *guarded, const struct strlist *found,
                         struct error *err)
{
    AUTO(path_marks_free) struct table marks = {0};

    TRY(path_marks_load(&marks, copy, err));
    for (size_t i = 0; i < hidden->count; i++)
        add_marks(&marks, span_of(hidden->items[i]), MARK_HIDDEN);
    for (size_t i = 0; i < guarded->count; i++)
        mark_guarded(&marks, guarded->items[i]);
    for (size_t i = 0; i < found->count; i++)
        mark_guarded(&marks, found->items[i]);
    return write_marks(&marks, copy, err);
}

/* The host's git directory that the copy's `.git` file in `top` leads to or into, or NULL. */
static char *find_named_git_dir(const struct change *file, const char *top)
{
    AUTO_BUF struct buf text = {0};

    if (!S_ISREG(file->copy.mode) || !tree_read_regular(file->source, PATH_MAX, &text))
        return NULL;
    struct span name = git_path_in(buf_span(&text));
    span_take_prefix(&name, SPAN("gitdir: "));
    AUTO_FREE char *path = mem_strdup(span_starts_with(name, SPAN("/")) ? "/" : top);
    char *found = NULL;
    /* Resolve by spelling, as the host may lack `top`. commits.h guards a path through a link. */
    while (name.len) {
        struct span part = span_take_until(&name, '/');
        path_step(&path, part);
        AUTO_FREE char *head = path_join(path, "HEAD");
        if (part.len && !span_equal(part, SPAN(".")) && S_ISREG(version_at(head).mode)) {
            mem_free(found);
            found = mem_strdup(path);
        }
    }
    return found;
}

/* Adds the paths that git's settings would name if the copy's `.git` were in `place`. */
static void add_named_in(struct strlist *named, const struct change *change, const char *place,
                         const char *home)
{
    AUTO_FREE char *top = path_parent(change->path);
    AUTO_FREE char *git_dir = find_named_git_dir(change, top);
    if (git_dir)
        git_add_named(named, git_dir, place, home);
    else
        git_add_named_by_user(named, place, home);
}

static void add_named_by(struct strlist *named, const struct change *change, const char *home)
{
    if (S_ISDIR(change->host.mode) && !strstr(change->path, "/.git/")) {
        AUTO_FREE char *git = tree_join(change->path, ".git");
        mode_t mode = version_at(git).mode;
        if (S_ISDIR(mode))
            git_add_named(named, git, NULL, home);
        else if (mode)
            git_add_named_by_link(named, change->path, home);
    }
    if (strcmp(basename(change->path), ".git") != 0 || !change->copy.mode ||
        (S_ISDIR(change->copy.mode) && S_ISDIR(change->host.mode)))
        return;
    /* Settings such as a relative core.hooksPath name files in a new checkout too. */
    AUTO_FREE char *top = path_parent(change->path);
    add_named_in(named, change, top, home);
}

/* Whether `path` is named only because of where this new `.git` is, as by a relative setting. */
static bool is_named_anew(const struct change *change, const char *path, const char *home)
{
    AUTO_STRLIST struct strlist anywhere = {0};

    REQUIRE(!change->host.mode && strcmp(basename(change->path), ".git") == 0);
    add_named_in(&anywhere, change, "/dev/null", home);
    return !strlist_has(&anywhere, path);
}

/* Marks the targets of the links at and under the host's guarded `path`. */
/* NOLINTNEXTLINE(misc-no-recursion): the path gets longer, up to PATH_MAX. */
static void mark_links(struct table *marks, const char *path, bool is_top)
{
    AUTO_STRLIST struct strlist names = {0};
    mode_t mode = version_at(path).mode;

    if (S_ISLNK(mode)) {
        AUTO_FREE char *real = realpath(path, NULL);
        /* A link to a directory above it, such as the whole project, is no setting. */
        if (real && path_is_within(path, real))
            return;
        mark_guarded(marks, path);
        if (real && is_top)
            mark_links(marks, real, false);
    }
    if (!S_ISDIR(mode) || span_ends_with(span_of(path), SPAN("/.claude/worktrees")) ||
        !tree_list_at(path, &names))
        return;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = tree_join(path, names.items[i]);
        mark_links(marks, below, false);
    }
}

/* The user may have linked a hook or a setting to one of the agent's files since the run. */
static void mark_linked_from(struct table *marks, const char *directory)
{
    AUTO_REPOSITORY struct repository repository = {0};

    for (const char *const *name = names_settings; *name; name++) {
        AUTO_FREE char *path = tree_join(directory, *name);
        mark_links(marks, path, true);
    }
    if (!repository_at(&repository, directory))
        return;
    for (const char *const *name = names_git_settings; *name; name++) {
        AUTO_FREE char *path = tree_join(repository.common_dir, *name);
        mark_links(marks, path, true);
    }
}

void path_marks_add_current(struct table *marks, const struct change_list *list)
{
    const char *home = getenv("HOME") ?: "/";

    for (size_t i = 0; i < list->count; i++) {
        AUTO_STRLIST struct strlist named = {0};
        const struct change *change = &list->items[i];
        add_named_by(&named, change, home);
        for (size_t at = 0; at < named.count; at++) {
            /* P7: an earlier apply may have brought the named file, when it was not guarded yet. */
            if (mark_guarded(marks, named.items[at]) &&
                is_named_anew(change, named.items[at], home))
                add_marks(marks, span_of(change->path), MARK_GUARDED);
            AUTO_FREE char *real = realpath(named.items[at], NULL);
            /* core.hooksPath may be the working tree itself, all of which is guarded then. */
            if (real && !path_is_within(change->path, real))
                mark_links(marks, real, true);
        }
        if (S_ISDIR(change->host.mode) && (change->copy.mode || change->parent == i) &&
            !strstr(change->path, "/.git/"))
            mark_linked_from(marks, change->path);
    }
}

void path_marks_free(struct table *marks)
{
    table_free(marks, mem_free);
}
