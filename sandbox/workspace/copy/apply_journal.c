#include "sandbox/workspace/copy/apply_journal.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/random.h"
#include "common/state.h"
#include "sandbox/files/tree.h"

#define FORMAT "postern-apply 1"

static struct version version_of(const struct copy *copy, size_t number, const char *name)
{
    AUTO_FREE char *path = mem_format("%s/apply/%zu/%s", copy->directory, number, name);
    return version_at(path);
}

static bool is_done(const struct copy *copy, size_t number)
{
    AUTO_FREE char *path = mem_format("%s/apply/%zu/done", copy->directory, number);
    return access(path, F_OK) == 0;
}

size_t journal_count(const struct copy *copy)
{
    size_t count = 0;
    while (version_of(copy, count + 1, "steps").mode)
        count++;
    return count;
}

bool journal_is_unfinished(const struct copy *copy)
{
    size_t last = journal_count(copy);
    return last && !is_done(copy, last);
}

uint64_t journal_time(const struct copy *copy, size_t number)
{
    return version_of(copy, number, "steps").modified;
}

char *journal_path(const struct journal *journal, const char *name)
{
    return tree_join(journal->directory, name);
}

char *journal_backup(const struct journal *journal, size_t step)
{
    return mem_format("%s/%zu", journal->directory, step);
}

bool journal_start(struct journal *journal, const struct copy *copy, struct error *err)
{
    journal->directory = mem_format("%s/apply/%zu", copy->directory, journal_count(copy) + 1);
    random_hex(journal->id, JOURNAL_ID_LENGTH);
    AUTO_FREE char *git = journal_path(journal, "git");
    return tree_remove(AT_FDCWD, journal->directory, err) &&
           file_make_directory(git, STATE_DIRECTORY_MODE, err);
}

bool journal_load(struct journal *journal, const struct copy *copy, size_t number,
                  struct error *err)
{
    journal->directory = mem_format("%s/apply/%zu", copy->directory, number);
    journal->is_done = is_done(copy, number);
    AUTO_FREE char *path = journal_path(journal, "steps");
    AUTO_BUF struct buf text = {0};
    TRY(file_read(path, BUF_MAX / 2, &text, err));

    struct span rest = buf_span(&text);
    struct span id = span_take_until(&rest, 0);
    bool is_valid = span_take_prefix(&id, SPAN(FORMAT " ")) && id.len == JOURNAL_ID_LENGTH;
    if (is_valid)
        memcpy(journal->id, id.ptr, id.len);
    while (is_valid && rest.len) {
        struct span line = span_take_until(&rest, 0);
        struct apply_step *step = APPEND(journal->steps, journal->count);
        is_valid = version_parse(&line, &step->from) && version_parse(&line, &step->to);
        step->path = span_dup(line);
    }
    return is_valid || FAIL(err, "%s is damaged or from a later Postern", path);
}

bool journal_save(const struct journal *journal, struct error *err)
{
    AUTO_FREE char *path = journal_path(journal, "steps");
    AUTO_BUF struct buf text = {0};

    buf_printf(&text, FORMAT " %s%c", journal->id, 0);
    for (size_t i = 0; i < journal->count; i++) {
        version_format(&text, &journal->steps[i].from);
        version_format(&text, &journal->steps[i].to);
        buf_printf(&text, "%s%c", journal->steps[i].path, 0);
        if (buf_len(&text) > BUF_MAX / 4)
            return FAIL(err, "there are too many changes for one apply; name some of the PATHs");
    }
    return file_replace(path, buf_span(&text), 0600, err);
}

bool journal_set_undone(struct journal *journal, struct error *err)
{
    AUTO_FREE char *link = journal_path(journal, "done");
    AUTO_FREE char *entry = realpath(link, NULL);
    journal->is_done = false;
    if (!entry)
        return errno == ENOENT || FAIL_ERRNO(err, "cannot read %s", link);
    return tree_remove(AT_FDCWD, entry, err);
}

bool journal_remove(const struct journal *journal, struct error *err)
{
    AUTO_FREE char *steps = journal_path(journal, "steps");
    return tree_remove(AT_FDCWD, steps, err) && tree_remove(AT_FDCWD, journal->directory, err);
}

void journal_free(struct journal *journal)
{
    for (size_t i = 0; i < journal->count; i++)
        mem_free(journal->steps[i].path);
    mem_free(journal->steps);
    mem_free(journal->directory);
    *journal = (struct journal){0};
}
