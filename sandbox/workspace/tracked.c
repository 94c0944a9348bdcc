#include "sandbox/workspace/tracked.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/table.h"
#include "sandbox/workspace/git.h"

/* Git follows no longer chain of alternates. */
#define ALTERNATES_DEPTH_MAX 6
/* An agent can leave a pipe where git expects a file. */
#define LOOKUP_SECONDS 10

struct group {
    struct repository repository;
    struct tracked **files;
    size_t count;
};

bool tracked_read(const char *path, struct buf *out)
{
    struct error ignored;
    struct stat status;
    AUTO_FD int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           file_read_fd(fd, TRACKED_SIZE_MAX, out, &ignored);
}

static bool leads_to_shown(const struct plan *plan, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    return real && plan_shows(plan, real);
}

static bool links_lead_to_shown(const struct plan *plan, const char *directory)
{
    DIR *entries = opendir(directory);
    bool is_shown = true;
    for (const struct dirent *entry; is_shown && entries && (entry = readdir(entries));) {
        if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
            continue;
        AUTO_FREE char *path = path_join(directory, entry->d_name);
        is_shown = leads_to_shown(plan, path);
    }
    if (entries)
        closedir(entries);
    return is_shown;
}

/*
 * P1: git runs here with the user's rights. An agent could have linked its repository to the
 * objects of another, to be handed a file of that one as the committed version.
 */
static bool objects_are_shown(const struct plan *plan, const char *objects, int depth)
{
    AUTO_FREE char *packs = path_join(objects, "pack");
    TRY(depth <= ALTERNATES_DEPTH_MAX && leads_to_shown(plan, objects) &&
        links_lead_to_shown(plan, objects) && links_lead_to_shown(plan, packs));

    AUTO_BUF struct buf alternates = {0};
    AUTO_FREE char *list = path_join(objects, "info/alternates");
    if (!tracked_read(list, &alternates))
        return faccessat(AT_FDCWD, list, F_OK, AT_SYMLINK_NOFOLLOW) < 0;
    /* More than one is rare, and with loops among them the work would have no bound. */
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
        TRY(span_equal(span_take(&file, 1), span_take(&blob, 1)));
    }
    return !file.len && !blob.len;
}

/* Takes one answer of `cat-file --batch`: "TYPE SIZE", and then the object; or "NAME missing". */
static bool take_blob(struct span *answers, struct span *blob)
{
    struct span header = span_take_until(answers, '\n');
    struct span type = span_take_until(&header, ' ');
    TRY(span_all(type, ascii_is_letter) && header.len && span_all(header, ascii_is_digit));
    size_t size = strtoull(header.ptr, NULL, 10);
    *blob = span_take(answers, size);
    return span_take_prefix(answers, SPAN("\n")) && span_equal(type, SPAN("blob")) &&
           size <= TRACKED_SIZE_MAX;
}

static void compare(struct tracked *file, struct span *answers)
{
    AUTO_BUF struct buf content = {0};
    struct span staged, head;
    bool is_staged = take_blob(answers, &staged), is_in_head = take_blob(answers, &head);

    if (!is_staged && !is_in_head)
        return;
    file->is_unchanged = tracked_read(file->path, &content) &&
                         ((is_staged && is_checkout_of(buf_span(&content), staged)) ||
                          (is_in_head && is_checkout_of(buf_span(&content), head)));
    /* After `git rm --cached` the user wants it out of git, so git must not be given it again. */
    file->is_tracked = is_staged;
    /* The index's version is the one in which git sees no edit. */
    if (is_staged && !file->is_unchanged)
        buf_add(&file->committed, staged);
}

static void ask_git(const struct group *group, const struct plan *plan)
{
    AUTO_BUF struct buf questions = {0};
    AUTO_BUF struct buf answers = {0};
    AUTO_FREE char *objects = path_join(group->repository.common_dir, "objects");
    struct error ignored;

    if (!objects_are_shown(plan, objects, 0))
        return;
    for (size_t i = 0; i < group->count; i++) {
        const char *relative = group->files[i]->path + strlen(group->repository.top) + 1;
        buf_printf(&questions, ":0:%s\nHEAD:%s\n", relative, relative);
    }
    const struct git_call call = {
        .repository = &group->repository,
        .arguments = GIT_LIST("cat-file", "--buffer", "--batch=%(objecttype) %(objectsize)"),
        .input = buf_span(&questions),
        .timeout_seconds = LOOKUP_SECONDS,
    };
    if (!git_run(&call, &answers, &ignored))
        return;
    buf_text(&answers); /* ends the last number */
    struct span rest = buf_span(&answers);
    for (size_t i = 0; i < group->count; i++)
        compare(group->files[i], &rest);
}

static void group_free(void *pointer)
{
    struct group *group = pointer;
    repository_free(&group->repository);
    mem_free(group->files);
    mem_free(group);
}

static void add_to_group(struct table *groups, struct tracked *file)
{
    AUTO_FREE char *directory = path_parent(file->path);
    struct repository repository;

    if (!repository_find(&repository, directory))
        return;
    struct group *group = table_get(groups, span_of(repository.top));
    if (group) {
        repository_free(&repository);
    } else {
        group = NEW(struct group);
        group->repository = repository;
        table_put(groups, span_of(repository.top), group);
    }
    file->top = mem_strdup(group->repository.top);
    /* A line break would end the question early, and shift every answer after it. */
    if (!strpbrk(file->path + strlen(file->top), "\r\n"))
        *APPEND(group->files, group->count) = file;
}

void tracked_look_up(struct tracked *files, size_t count, const struct plan *plan)
{
    struct table groups = {0};
    struct table_cursor cursor = {0};

    for (size_t i = 0; i < count; i++)
        add_to_group(&groups, &files[i]);
    for (const struct group *group; (group = table_next(&groups, &cursor));)
        ask_git(group, plan);
    table_free(&groups, group_free);
}

void tracked_free(struct tracked *file)
{
    mem_free(TAKE(file->top));
    buf_free(&file->committed);
}
