/* `env`, `variables` and `files`: the variables and files that a session gets. */
#include <limits.h>

#include "common/variable.h"
#include "policy/file/sections.h"

#define FILE_PATH_MAX KIB

static bool check_path(struct span path, struct error *err)
{
    bool is_plain = path.len && path.len <= FILE_PATH_MAX && span_all(path, ascii_is_not_control) &&
                    !span_ends_with(path, SPAN("/")) && path.ptr[0] != '~';
    while (is_plain && path.len) {
        struct span segment = span_take_until(&path, '/');
        is_plain = segment.len && segment.len <= NAME_MAX && !span_equal(segment, SPAN(".")) &&
                   !span_equal(segment, SPAN(".."));
    }
    return is_plain || FAIL(err, "this is not the path of a file under the sandbox's home; write "
                                 "one like .config/tool/key, with no / first and no \"..\"");
}

static bool has_mark(struct span text, const char *mark)
{
    return span_search(text, span_of(mark)) < text.len;
}

static bool has_token(struct span text)
{
    return has_mark(text, EXPORT_TOKEN) || has_mark(text, EXPORT_TOKEN_END);
}

void exports_fill_marks(struct buf *out, struct span text, const json_t *marks)
{
    while (text.len) {
        buf_add(out, span_take(&text, span_find(text, '{')));
        struct span rest = span_skip(text, 1);
        struct span name = span_take_while(&rest, ascii_is_identifier_char);
        const json_t *value = name.len ? json_object_getn(marks, name.ptr, name.len) : NULL;
        if (value && span_take_prefix(&rest, SPAN("}"))) {
            buf_add_text(out, json_string_value(value));
            text = rest;
        } else {
            buf_add(out, span_take(&text, 1));
        }
    }
}

static bool check_text(const struct export_target *target, enum export_kind kind, struct span text,
                       struct error *err)
{
    if (has_mark(text, "{secret}")) /* P1 */
        return FAIL(err, "a secret never enters a sandbox; write " EXPORT_TOKEN
                         " in the \"files\" of a credential");
    if (target->credential && !target->marks && !has_token(text))
        return FAIL(err, "this text has no " EXPORT_TOKEN "; write that where the key belongs, or "
                         "move the file to the \"files\" of an agent");
    if (!target->credential && has_token(text))
        return FAIL(err, EXPORT_TOKEN " belongs to a credential; use its \"env\" or \"files\"");
    if (!target->registry && (has_mark(text, REGISTRY_URL) || has_mark(text, REGISTRY_HOST)))
        return FAIL(err, "there is no registry to put in this text; add \"registry\" beside it");
    return kind == EXPORT_FILE || span_all(text, ascii_is_not_control) ||
           FAIL(err, "a variable's value is one line; remove the line breaks and tabs");
}

static bool add(const struct export_target *target, enum export_kind kind, struct span name,
                struct span text, struct error *err)
{
    AUTO_FREE char *own_name = span_dup(name);
    AUTO_BUF struct buf filled = {0};
    AUTO_BUF struct buf half = {0};
    exports_fill_marks(&half, text, target->registry ? target->registry->marks : target->marks);
    if (target->registry)
        registry_fill(target->registry, &filled, buf_span(&half));
    else
        buf_add(&filled, buf_span(&half));
    AUTO_FREE char *own_text = span_dup(buf_span(&filled));
    const struct credential *credential = has_token(text) ? target->credential : NULL;
    return exports_add(target->list, &(struct export){kind, own_name, own_text, credential}, err);
}

bool export_placeholder(const struct export_target *target, struct span variable, struct error *err)
{
    TRY(variable_check(variable, err));
    TRY(add(target, EXPORT_VARIABLE, variable, SPAN(EXPORT_TOKEN), err));
    return exports_count(target->list, EXPORT_VARIABLE) <= CREDENTIAL_VARIABLES_MAX ||
           FAIL(err, "\"env\" has more than %d names; list fewer", CREDENTIAL_VARIABLES_MAX);
}

static bool read_entry(const struct export_target *target, enum export_kind kind,
                       const struct node_entry *entry, struct error *err)
{
    struct span name = entry->key->text;
    if (kind == EXPORT_FILE && !span_take_prefix(&name, SPAN("~/")))
        span_take_prefix(&name, SPAN("./"));
    TRY(kind == EXPORT_FILE ? check_path(name, err) : variable_check(name, err));
    if (entry->value->kind != NODE_TEXT)
        return FAIL(err, "\"%.*s\" takes text; put its value in quotes", NAME_ARGS(name));
    return check_text(target, kind, entry->value->text, err) &&
           add(target, kind, name, entry->value->text, err);
}

void exports_read(struct policy_reader *reader, const struct export_target *target,
                  enum export_kind kind, const struct node *map)
{
    struct error err;
    for (size_t i = 0; i < map->count; i++) {
        if (!read_entry(target, kind, &map->entries[i], &err))
            reader_report(reader, map->entries[i].key, "%s", err.text);
    }
}

bool exports_grant(struct agent *agent, const struct exports *exports,
                   const struct credential *credential, struct error *err)
{
    for (size_t i = 0; i < exports->count; i++) {
        struct export copy = exports->items[i];
        copy.credential = copy.credential ? credential : NULL;
        TRY(exports_add(&agent->exports, &copy, err));
        if (copy.credential)
            table_put(&agent->handed, span_of(credential->name), (void *)credential);
    }
    return true;
}
