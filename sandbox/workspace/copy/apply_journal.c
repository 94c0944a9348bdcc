#include "sandbox/workspace/copy/apply_journal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/random.h"
#include "common/state.h"
#include "sandbox/files/tree.h"

#define ENTRY_MAX (BUF_MAX / 2)
/* An entry's file is named by its number, padded so that the names sort. */
#define NAME_FORMAT "%020" PRIu64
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

/* The history's directory, relative to the store. */
static char *directory_of(const struct copy *copy)
{
    return mem_format(".layers/%s/applied", copy->layers.items[copy->layers.count - 1]);
}

static bool parse_entry(struct history_entry *entry)
{
    struct span rest = buf_span(&entry->text);

    for (struct span ids = span_take_until(&rest, 0); ids.len;)
        strlist_take(&entry->layers, span_dup(span_take_until(&ids, ' ')));
    while (rest.len) {
        struct history_line *line = APPEND(entry->lines, entry->count);
        line->kind = (enum history_kind)span_take(&rest, 1).ptr[0];
        line->path = span_take_until(&rest, 0);
        REQUIRE(line->kind != HISTORY_WRITTEN || version_parse(&line->path, &line->version));
    }
    return entry->layers.count > 0;
}

bool history_load(struct apply_history *history, const struct copy *copy, struct error *err)
{
    AUTO_FREE char *relative = directory_of(copy);
    AUTO_FREE char *directory = tree_join(copy->store, relative);
    AUTO_STRLIST struct strlist names = {0};

    TRY(state_file_list(directory, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        uint64_t number;
        if (!span_to_number(span_of(names.items[i]), UINT64_MAX, &number))
            continue;
        AUTO_FREE char *path = tree_join(directory, names.items[i]);
        struct history_entry *entry = APPEND(history->items, history->count);
        entry->number = number;
        TRY(file_read(path, ENTRY_MAX, &entry->text, err));
        if (!parse_entry(entry))
            return FAIL(err, "%s is damaged; discard the copy %s", path, copy->name);
    }
    return true;
}

void history_free(struct apply_history *history)
{
    for (size_t i = 0; i < history->count; i++) {
        strlist_free(&history->items[i].layers);
        mem_free(history->items[i].lines);
        buf_free(&history->items[i].text);
    }
    mem_free(history->items);
    *history = (struct apply_history){0};
}

static void add_written(struct buf *text, const struct version *version, const char *path)
{
    buf_add_byte(text, HISTORY_WRITTEN);
    version_format(text, version);
    buf_printf(text, "%s%c", path, 0);
}

static bool format_entry(struct buf *text, const struct copy *copy, const struct journal *journal,
                         const struct change_list *list)
{
    bool shares_layers = copy->layers.count > copy->own_layer + 1;

    for (size_t i = copy->own_layer; i < copy->layers.count; i++)
        buf_printf(text, "%s%c", copy->layers.items[i], i + 1 < copy->layers.count ? ' ' : 0);
    for (size_t i = 0; i < list->count; i++) {
        const struct change *change = &list->items[i];
        if (change->is_agreed && change->is_selected)
            add_written(text, &change->copy, change->path);
        REQUIRE(buf_len(text) <= ENTRY_MAX / 2);
    }
    /* journal_save has checked that the steps fit in the other half of ENTRY_MAX. */
    for (size_t i = 0; i < journal->count; i++)
        add_written(text, &journal->steps[i].to, journal->steps[i].path);
    for (size_t i = 0; shares_layers && i < list->count; i++) {
        const struct change *change = &list->items[i];
        char kind = !change->is_merged  ? HISTORY_LEFT
                    : change->is_opaque ? HISTORY_MERGED_OPAQUE
                                        : HISTORY_MERGED;
        buf_printf(text, "%c%s%c", kind, change->path, 0);
        REQUIRE(buf_len(text) <= ENTRY_MAX);
    }
    return true;
}

/* The number is the time, so that an undone entry's is not reused, but it never goes down. */
static uint64_t next_number(const struct strlist *names)
{
    uint64_t next = version_now(CLOCK_REALTIME);

    for (size_t i = 0; i < names->count; i++) {
        uint64_t number;
        if (span_to_number(span_of(names->items[i]), UINT64_MAX - 1, &number))
            next = MAX(next, number + 1);
    }
    return next;
}

bool history_add(const struct copy *copy, const struct journal *journal,
                 const struct change_list *list, struct error *err)
{
    AUTO_FREE char *relative = directory_of(copy);
    AUTO_FREE char *directory = tree_join(copy->store, relative);
    AUTO_STRLIST struct strlist names = {0};
    AUTO_BUF struct buf text = {0};

    if (!format_entry(&text, copy, journal, list))
        return FAIL(err, "the copy %s changes too many paths to record an apply", copy->name);
    TRY(file_make_directory(directory, STATE_DIRECTORY_MODE, err) &&
        state_file_list(directory, &names, err));
    uint64_t number = next_number(&names);
    AUTO_FREE char *path = mem_format("%s/" NAME_FORMAT, directory, number);
    AUTO_FREE char *target = mem_format("../../../%s/" NAME_FORMAT, relative, number);
    AUTO_FREE char *link = journal_path(journal, "done");

    /* P8: the link dangles until the entry exists, so one rename makes both take effect. */
    if (symlink(target, link) < 0)
        return FAIL_ERRNO(err, "cannot make %s", link);
    return file_replace(path, buf_span(&text), 0600, err);
}
