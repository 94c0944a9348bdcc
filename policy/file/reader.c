#include "policy/file/reader.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/encode.h"
#include "common/file.h"
#include "common/spelling.h"
#include "policy/file/locate.h"

static const char *const kind_names[] = {
    [NODE_NULL] = "nothing",
    [NODE_TEXT] = "text",
    [NODE_LIST] = "a list",
    [NODE_MAP] = "a map",
};

void reader_report(struct policy_reader *reader, const struct node *node, const char *format, ...)
{
    struct error cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
    diagnostics_add(reader->diagnostics, reader->file.name, node->at, &cause);
}

/* One word can name a service of many rules, so the size of the text does not bound the policy. */
static bool has_room(struct policy_reader *reader, const struct node *node)
{
    if (reader->values_read++ == POLICY_VALUES_MAX)
        reader_report(reader, node,
                      "with its aliases and services expanded the policy has more than %zu rules, "
                      "names and settings; let more sessions share one agent",
                      POLICY_VALUES_MAX);
    return reader->values_read <= POLICY_VALUES_MAX;
}

/* Returns how many values it found. */
static size_t read_value(struct policy_reader *reader, const struct key_spec *key,
                         const struct node *node, void *into)
{
    static const char *const shape_names[] = {[SHAPE_TEXT] = "one value",
                                              [SHAPE_TEXTS] = "a list of values",
                                              [SHAPE_TEXT_OR_MAP] = "one value or a map",
                                              [SHAPE_TEXTS_OR_MAPS] = "a list of values",
                                              [SHAPE_MAP] = "a map"};
    if (node->kind == NODE_NULL)
        return 0;

    /* Lists nest when one holds the alias of another. */
    bool takes_list = key->shape == SHAPE_TEXTS || key->shape == SHAPE_TEXTS_OR_MAPS;
    if (node->kind == NODE_LIST && (takes_list || node->count == 0)) {
        size_t found = 0;
        for (size_t i = 0; i < node->count; i++)
            found += read_value(reader, key, node->entries[i].value, into);
        return found;
    }

    if (!has_room(reader, node))
        return 1;

    struct error err;
    bool takes_map = key->shape == SHAPE_TEXT_OR_MAP || key->shape == SHAPE_TEXTS_OR_MAPS;
    bool wants_map = key->shape == SHAPE_MAP || (takes_map && node->kind == NODE_MAP);
    if (node->kind != (wants_map ? NODE_MAP : NODE_TEXT))
        reader_report(reader, node, "\"%s\" takes %s, not %s; write it like %s: %s", key->name,
                      shape_names[key->shape], kind_names[node->kind], key->name, key->example);
    else if (!key->read(reader, node, into, &err))
        reader_report(reader, node, "%s", err.text);
    return 1;
}

static void report_unknown(struct policy_reader *reader, const struct node *name,
                           const struct key_spec *keys)
{
    struct spelling_guess guess = {.typed = name->text};
    AUTO_BUF struct buf known = {0};
    for (const struct key_spec *key = keys; key->name; key++) {
        spelling_offer(&guess, key->name);
        buf_printf(&known, "%s%s", buf_len(&known) ? ", " : "", key->name);
    }

    /* In {from:sk-123} the value is part of the key, and may be a secret. */
    struct span shown = span_head(name->text, span_find(name->text, ':'));
    if (shown.len < name->text.len)
        reader_report(reader, name, "no space follows the colon after \"%.*s\"; add one",
                      NAME_ARGS(shown));
    else if (guess.best)
        reader_report(reader, name, "unknown key \"%.*s\"; did you mean \"%s\"?", NAME_ARGS(shown),
                      guess.best);
    else
        reader_report(reader, name,
                      "unknown key \"%.*s\"; check its indentation, or use one of: %s",
                      NAME_ARGS(shown), buf_text(&known));
}

static bool check_key(struct policy_reader *reader, const struct node *name,
                      const struct key_spec *keys)
{
    const struct key_spec *key = keys;
    while (key->name && !span_equal(span_of(key->name), name->text))
        key++;
    if (!key->name)
        report_unknown(reader, name, keys);
    return key->name != NULL;
}

bool reader_keys(struct policy_reader *reader, const struct node *map, const struct key_spec *keys,
                 void *into)
{
    size_t earlier_errors = reader_error_count(reader);
    bool knows_all = true;
    for (size_t i = 0; i < map->count; i++)
        knows_all &= check_key(reader, map->entries[i].key, keys);

    for (const struct key_spec *key = keys; key->name; key++) {
        const struct node *value = node_get(map, key->name);
        size_t found = value ? read_value(reader, key, value, (char *)into + key->offset) : 0;
        /* An unknown key is most likely the missing one, misspelt. */
        if (key->is_required && found == 0 && knows_all)
            reader_report(reader, (value ? value : map),
                          "\"%s\" is missing or empty; write it like %s: %s", key->name, key->name,
                          key->example);
    }
    return reader_error_count(reader) == earlier_errors;
}

/* x-NAME is a place to define anchors, and $schema is for editors. */
static bool is_for_other_programs(struct span key)
{
    return span_starts_with(key, SPAN("x-")) || span_equal(key, SPAN("$schema"));
}

void reader_top(struct policy_reader *reader, const struct node *root, const struct key_spec *keys,
                void *into)
{
    if (root->kind != NODE_MAP) {
        reader_report(reader, root,
                      "a policy is a map of keys; start it with \"version: 1\", with a space after "
                      "each colon");
        return;
    }
    AUTO_NODE_TREE struct node_tree scratch = {0};
    struct node *ours = node_new(&scratch, NODE_MAP, root->at, SPAN(""));
    for (size_t i = 0; i < root->count; i++) {
        if (!is_for_other_programs(root->entries[i].key->text))
            node_add(ours, root->entries[i].key, root->entries[i].value);
    }
    reader_keys(reader, ours, keys, into);
}

void reader_named(struct policy_reader *reader, const struct node *map, const char *noun,
                  named_reader_fn *read)
{
    for (size_t i = 0; i < map->count && has_room(reader, map->entries[i].key); i++) {
        const struct node *name = map->entries[i].key;
        const struct node *value = map->entries[i].value;
        const struct node empty = {.kind = NODE_MAP, .at = name->at};

        if (!policy_is_name(name->text)) {
            reader_report(reader, name,
                          "this %s's name is not valid; use up to %d letters, digits, '_', '-' and "
                          "'.', with no '-' first",
                          noun, POLICY_NAME_MAX);
        } else if (value->kind == NODE_MAP || value->kind == NODE_NULL) {
            read(reader, name->text.ptr, value->kind == NODE_MAP ? value : &empty);
        } else {
            reader_report(reader, value,
                          "the %s \"%s\" takes a map, not %s; put its keys on the lines below its "
                          "name, indented, each with a colon and a space",
                          noun, name->text.ptr, kind_names[value->kind]);
        }
    }
}

char *reader_path(const struct policy_reader *reader, struct span text, struct error *err)
{
    if (text.len == 0) {
        error_format(err, "the path is empty; name a file");
        return NULL;
    }
    return locate_path(reader->file.directory, text, err);
}

KEY_READER(reader_boolean)
{
    bool *value = into;
    *value = span_equal_nocase(node->text, SPAN("true"));
    return *value || span_equal_nocase(node->text, SPAN("false")) ||
           FAIL(err, "this is true or false; write one of those");
}

bool reader_read_file(const struct policy_reader *reader, const char *path, struct buf *out,
                      struct error *err)
{
    json_t *files = reader->options->files;
    const char *known = json_string_value(json_object_get(files, path));
    if (known)
        return base64_decode(out, span_of(known)) || FAIL(err, "the copy of %s is damaged", path);

    TRY(file_read(path, POLICY_FILE_MAX, out, err));
    if (files) {
        AUTO_BUF struct buf text = {0};
        base64_encode(&text, buf_span(out));
        json_object_set_new_nocheck(files, path, json_string_nocheck(buf_text(&text)));
    }
    return true;
}

bool reader_is_absent(const struct policy_reader *reader, const char *path)
{
    const json_t *known = json_object_get(reader->options->files, path);
    if (known)
        return json_is_false(known);

    bool is_absent = locate_is_absent(path);
    if (reader->options->files)
        json_object_set_new_nocheck(reader->options->files, path, json_boolean(!is_absent));
    return is_absent;
}

bool reader_parse(struct policy_reader *reader, const char *file, struct span bytes,
                  struct node_tree *tree)
{
    struct position at;
    struct error cause;
    if (node_tree_parse(tree, bytes, &at, &cause))
        return true;
    diagnostics_add(reader->diagnostics, file, at, &cause);
    return false;
}
