#include "policy/exports.h"

#include "policy/credential.h"

static bool lies_under(const char *path, const char *directory)
{
    struct span rest = span_of(path);
    return span_take_prefix(&rest, span_of(directory)) && span_starts_with(rest, SPAN("/"));
}

static bool is_same(const struct export *a, const struct export *b)
{
    return a->kind == b->kind && a->credential == b->credential && strcmp(a->name, b->name) == 0 &&
           strcmp(a->text, b->text) == 0;
}

static bool check_pair(const struct export *a, const struct export *b, struct error *err)
{
    if (a->kind != b->kind)
        return true;
    if (a->kind == EXPORT_FILE)
        return !(lies_under(a->name, b->name) || lies_under(b->name, a->name)) ||
               FAIL(err, "\"%s\" and \"%s\" cannot both be files; remove one", a->name, b->name);
    if (strcmp(a->name, b->name) != 0)
        return true;
    if (a->credential && b->credential)
        return FAIL(err,
                    "the credentials \"%s\" and \"%s\" both set %s; grant only one, or change the "
                    "\"env\" of one",
                    a->credential->name, b->credential->name, a->name);
    return FAIL(err, "%s would get two values from this agent's services and keys; set it once",
                a->name);
}

/* A file can conflict with any entry, and a variable only with the one of its name. */
static const struct export *find_comparable(const struct exports *exports,
                                            const struct export *export, size_t *count)
{
    if (export->kind == EXPORT_FILE) {
        *count = exports->count;
        return exports->items;
    }
    const struct export *same_name = table_get(&exports->variables, span_of(export->name));
    *count = same_name != NULL;
    return same_name;
}

bool exports_add(struct exports *exports, const struct export *export, struct error *err)
{
    size_t count;
    const struct export *others = find_comparable(exports, export, &count);
    for (size_t i = 0; i < count; i++) {
        if (is_same(&others[i], export))
            return true;
        TRY(check_pair(&others[i], export, err));
    }
    size_t size = exports->size + strlen(export->name) + strlen(export->text);
    if (size > EXPORTS_SIZE_MAX)
        return FAIL(err, "the variables and files come to over %zu KiB; remove some",
                    EXPORTS_SIZE_MAX / KIB);
    exports->size = size;
    *APPEND(exports->items, exports->count) = (struct export){
        export->kind, mem_strdup(export->name), mem_strdup(export->text), export->credential};
    if (export->kind == EXPORT_VARIABLE) {
        struct export *copy = NEW(struct export);
        *copy = exports->items[exports->count - 1];
        table_put(&exports->variables, span_of(copy->name), copy);
    }
    return true;
}

size_t exports_count(const struct exports *exports, enum export_kind kind)
{
    size_t count = 0;
    for (size_t i = 0; i < exports->count; i++)
        count += exports->items[i].kind == kind;
    return count;
}

void exports_free(struct exports *exports)
{
    for (size_t i = 0; i < exports->count; i++) {
        mem_free(exports->items[i].name);
        mem_free(exports->items[i].text);
    }
    mem_free(exports->items);
    table_free(&exports->variables, mem_free);
    *exports = (struct exports){0};
}

void export_fill(struct buf *out, struct span text, struct span mark, struct span value)
{
    while (text.len) {
        buf_add(out, span_take(&text, span_search(text, mark)));
        if (span_take_prefix(&text, mark))
            buf_add(out, value);
    }
}
