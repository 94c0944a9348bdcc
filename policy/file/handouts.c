#include "policy/file/handouts.h"

#include <limits.h>

#include "common/variable.h"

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

static bool check_text(const struct handing *handing, enum export_kind kind, struct span text,
                       struct error *err)
{
    if (has_mark(text, "{secret}"))
        return FAIL(err, "a secret never enters a sandbox; write " EXPORT_TOKEN
                         " in the \"files\" of a credential");
    if (handing->credential && !has_mark(text, EXPORT_TOKEN))
        return FAIL(err, "this text has no " EXPORT_TOKEN "; write that where the key belongs, or "
                         "move the file to the \"files\" of an agent");
    if (!handing->credential && has_mark(text, EXPORT_TOKEN))
        return FAIL(err, EXPORT_TOKEN " belongs to a credential; use its \"env\" or \"files\"");
    if (!handing->registry && (has_mark(text, REGISTRY_URL) || has_mark(text, REGISTRY_HOST)))
        return FAIL(err, "there is no registry to put in this text; add \"registry\" beside it");
    return kind == EXPORT_FILE || span_all(text, ascii_is_not_control) ||
           FAIL(err, "a variable's value is one line; remove the line breaks and tabs");
}

static bool add(const struct handing *handing, enum export_kind kind, struct span name,
                struct span text, struct error *err)
{
    AUTO_FREE char *own_name = span_dup(name);
    AUTO_BUF struct buf filled = {0};
    if (handing->registry)
        registry_fill(handing->registry, &filled, text);
    else
        buf_add(&filled, text);
    AUTO_FREE char *own_text = span_dup(buf_span(&filled));
    return exports_add(handing->to, &(struct export){kind, own_name, own_text, handing->credential},
                       err);
}

bool handing_placeholder(const struct handing *handing, struct span variable, struct error *err)
{
    TRY(variable_check(variable, err));
    TRY(add(handing, EXPORT_VARIABLE, variable, SPAN(EXPORT_TOKEN), err));
    return exports_count(handing->to, EXPORT_VARIABLE) <= CREDENTIAL_VARIABLES_MAX ||
           FAIL(err, "\"env\" has more than %d names; list fewer", CREDENTIAL_VARIABLES_MAX);
}

static bool read_entry(const struct handing *handing, enum export_kind kind,
                       const struct entry *entry, struct error *err)
{
    struct span name = entry->key->text;
    if (kind == EXPORT_FILE && !span_take_prefix(&name, SPAN("~/")))
        span_take_prefix(&name, SPAN("./"));
    TRY(kind == EXPORT_FILE ? check_path(name, err) : variable_check(name, err));
    if (entry->value->kind != NODE_TEXT)
        return FAIL(err, "\"%.*s\" takes text; put its value in quotes", NAME_ARGS(name));
    return check_text(handing, kind, entry->value->text, err) &&
           add(handing, kind, name, entry->value->text, err);
}

void handing_map(const struct handing *handing, struct reader *reader, enum export_kind kind,
                 const struct node *map)
{
    struct error err;
    for (size_t i = 0; i < map->count; i++) {
        if (!read_entry(handing, kind, &map->entries[i], &err))
            diagnostics_add(reader->diagnostics, map->entries[i].key->at, "%s", err.text);
    }
}
