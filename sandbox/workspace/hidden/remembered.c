#include "sandbox/workspace/hidden/remembered.h"

#include <errno.h>
#include <inttypes.h>

#include "common/file.h"
#include "common/state.h"
#include "sandbox/files/path.h"

#define RECORD "hidden"
/* After this, "KIND INODE BORN PATH" and "REASON" for each file. A NUL ends each of them. */
#define FORMAT "postern-hidden-files 1"
#define RECORD_MAX (256 * MIB)

/* These letters are stored. */
static const char kinds[] = {
    [NAME_DOTENV] = 'D', [NAME_NPMRC] = 'N', [NAME_CREDENTIAL] = 'C', [NAME_LOGIN] = 'L'};

static void file_free(void *pointer)
{
    struct remembered_file *file = pointer;
    if (!file)
        return;
    mem_free(file->path);
    mem_free(file->reason);
    mem_free(file);
}

static void add(struct remembered *remembered, struct remembered_file file)
{
    struct remembered_file *own = NEW(struct remembered_file);
    *own = (struct remembered_file){mem_strdup(file.path), mem_strdup(file.reason), file.kind,
                                    file.id};
    file_free(table_put(&remembered->files, span_of(own->path), own));
    table_put(&remembered->names, span_of(basename(own->path)), remembered);
}

static bool take_file(struct remembered *remembered, struct span *rest)
{
    struct span line = span_take_until(rest, 0), letter = span_take_until(&line, ' ');
    const char *kind = letter.len == 1 ? memchr(kinds, letter.ptr[0], sizeof kinds) : NULL;
    struct file_id id = {0};

    REQUIRE(kind && span_to_number(span_take_until(&line, ' '), UINT64_MAX, &id.inode) &&
            span_to_number(span_take_until(&line, ' '), UINT64_MAX, &id.born));
    AUTO_FREE char *path = span_dup(line);
    AUTO_FREE char *reason = span_dup(span_take_until(rest, 0));
    add(remembered, (struct remembered_file){path, reason, (enum name_kind)(kind - kinds), id});
    return true;
}

static bool read_record(struct remembered *remembered, struct error *err)
{
    AUTO_BUF struct buf text = {0};

    table_free(&remembered->files, file_free);
    if (!file_read(remembered->record, RECORD_MAX, &text, err))
        return errno == ENOENT;
    struct span rest = buf_span(&text);
    bool is_known = span_equal(span_take_until(&rest, 0), SPAN(FORMAT));
    while (is_known && rest.len)
        is_known = take_file(remembered, &rest);
    return is_known || FAIL(err,
                            "%s is damaged or from a later Postern; upgrade Postern, or remove it "
                            "and check which files the next run hides",
                            remembered->record);
}

bool remembered_load(struct remembered *remembered, const char *state, struct error *err)
{
    remembered->record = path_join(state, RECORD);
    return read_record(remembered, err);
}

bool remembered_has_name(const struct remembered *remembered, const char *name)
{
    return remembered->names.count && table_get(&remembered->names, span_of(name));
}

/* The device is not compared, because its number can change at a restart. */
static bool is_same_inode(struct file_id a, struct file_id b)
{
    return a.inode == b.inode && a.born == b.born;
}

const struct remembered_file *remembered_find(const struct remembered *remembered, const char *path)
{
    const struct remembered_file *file = table_get(&remembered->files, span_of(path));
    struct table_cursor cursor = {0};

    if (file || !remembered_has_name(remembered, basename(path)))
        return file;
    const struct file_id id = file_id_of(path);
    while ((file = table_next(&remembered->files, &cursor))) {
        if (is_same_inode(file->id, id) && strcmp(basename(file->path), basename(path)) == 0)
            break;
    }
    return file;
}

static bool is_recorded(const struct remembered *remembered, const struct remembered_file *file)
{
    if (!file->kind)
        return !remembered_find(remembered, file->path);
    const struct remembered_file *old = table_get(&remembered->files, span_of(file->path));
    return old && is_same_inode(old->id, file->id);
}

static void change(struct remembered *remembered, struct remembered_file file)
{
    const struct remembered_file *old = remembered_find(remembered, file.path);
    if (file.kind) {
        /* Keep the first reason: a later link may be an agent's, with a name that is shown. */
        file.reason = old ? old->reason : file.reason;
        add(remembered, file);
        return;
    }
    for (; old; old = remembered_find(remembered, file.path))
        file_free(table_remove(&remembered->files, span_of(old->path)));
}

bool remembered_update(struct remembered *remembered, const struct remembered_file *files,
                       size_t count, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    struct table_cursor cursor = {0};
    size_t known = 0;

    while (known < count && is_recorded(remembered, &files[known]))
        known++;
    if (known == count || !remembered->record)
        return true;
    AUTO_FD int lock = state_file_lock(remembered->record, err);
    TRY(lock >= 0 && read_record(remembered, err));
    for (size_t i = 0; i < count; i++)
        change(remembered, files[i]);

    buf_printf(&text, FORMAT "%c", 0);
    for (const struct remembered_file *file; (file = table_next(&remembered->files, &cursor));)
        buf_printf(&text, "%c %" PRIu64 " %" PRIu64 " %s%c%s%c", kinds[file->kind], file->id.inode,
                   file->id.born, file->path, 0, file->reason, 0);
    return file_replace(remembered->record, buf_span(&text), 0600, err);
}

void remembered_free(struct remembered *remembered)
{
    mem_free(TAKE(remembered->record));
    table_free(&remembered->files, file_free);
    table_free(&remembered->names, NULL);
}
