#include "policy/file/reader.h"

#include "common/spelling.h"
#include "policy/file/locate.h"

static const char *const kind_names[] = {
    [NODE_NULL] = "nothing",
    [NODE_TEXT] = "text",
    [NODE_LIST] = "a list",
    [NODE_MAP] = "a map",
};

/* One word can name a service of many rules, so the size of the text does not bound the policy. */
static bool has_room(struct reader *reader, const struct node *node)
{
    if (reader->policy->values_read++ == POLICY_VALUES_MAX)
        diagnostics_add(
            reader->diagnostics, node->at,
            "with its aliases and services expanded the policy has more than %zu rules, "
            "names and settings; let more sessions share one agent",
            POLICY_VALUES_MAX);
    return reader->policy->values_read <= POLICY_VALUES_MAX;
}

/* Returns how many values it found. */
static size_t read_value(struct reader *reader, const struct key *key, const struct node *node,
                         void *into)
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
        diagnostics_add(reader->diagnostics, node->at,
                        "\"%s\" takes %s, not %s; write it like %s: %s", key->name,
                        shape_names[key->shape], kind_names[node->kind], key->name, key->example);
    else if (!key->read(reader, node, into, &err))
        diagnostics_add(reader->diagnostics, node->at, "%s", err.text);
    return 1;
}

static void report_unknown(struct reader *reader, const struct node *name, const struct key *keys)
{
    struct spelling_guess guess = {.typed = name->text};
    AUTO_BUF struct buf known = {0};
    for (const struct key *key = keys; key->name; key++) {
        if (!key->read)
            continue;
        spelling_offer(&guess, key->name);
        buf_printf(&known, "%s%s", buf_len(&known) ? ", " : "", key->name);
    }

    /* In {from:sk-123} the value is part of the key, and may be a secret. */
    struct span shown = span_head(name->text, span_find(name->text, ':'));
    if (shown.len < name->text.len)
        diagnostics_add(reader->diagnostics, name->at,
                        "no space follows the colon after \"%.*s\"; add one", NAME_ARGS(shown));
    else if (guess.best)
        diagnostics_add(reader->diagnostics, name->at, "unknown key \"%.*s\"; did you mean \"%s\"?",
                        NAME_ARGS(shown), guess.best);
    else
        diagnostics_add(reader->diagnostics, name->at,
                        "unknown key \"%.*s\"; check its indentation, or use one of: %s",
                        NAME_ARGS(shown), buf_text(&known));
}

static bool check_key(struct reader *reader, const struct node *name, const struct key *keys)
{
    const struct key *key = keys;
    while (key->name && !span_equal(span_of(key->name), name->text))
        key++;
    if (!key->name)
        report_unknown(reader, name, keys);
    return key->name != NULL;
}

void reader_keys(struct reader *reader, const struct node *map, const struct key *keys, void *into)
{
    bool knows_all = true;
    for (size_t i = 0; i < map->count; i++)
        knows_all &= check_key(reader, map->entries[i].key, keys);

    for (const struct key *key = keys; key->name; key++) {
        const struct node *value = node_get(map, key->name);
        size_t found = value ? read_value(reader, key, value, (char *)into + key->offset) : 0;
        /* An unknown key is most likely the missing one, misspelt. */
        if (key->is_required && found == 0 && knows_all)
            diagnostics_add(reader->diagnostics, (value ? value : map)->at,
                            "\"%s\" is missing or empty; write it like %s: %s", key->name,
                            key->name, key->example);
    }
}

/* x-NAME is a place to define anchors, and $schema is for editors. */
static bool is_for_others(struct span key)
{
    return span_starts_with(key, SPAN("x-")) || span_equal(key, SPAN("$schema"));
}

void reader_top(struct reader *reader, const struct node *root, const struct key *keys, void *into)
{
    if (root->kind != NODE_MAP) {
        diagnostics_add(
            reader->diagnostics, root->at,
            "a policy is a map of keys; start it with \"version: 1\", with a space after "
            "each colon");
        return;
    }
    AUTO_DOCUMENT struct document scratch = {0};
    struct node *ours = node_new(&scratch, NODE_MAP, root->at, SPAN(""));
    for (size_t i = 0; i < root->count; i++) {
        if (!is_for_others(root->entries[i].key->text))
            node_add(ours, root->entries[i].key, root->entries[i].value);
    }
    reader_keys(reader, ours, keys, into);
}

static bool is_name_char(char c)
{
    return ascii_is_alnum(c) || c == '_' || c == '-' || c == '.';
}

bool reader_is_name(struct span text)
{
    return text.len && text.len <= POLICY_NAME_MAX && text.ptr[0] != '-' &&
           span_all(text, is_name_char);
}

void reader_named(struct reader *reader, const struct node *map, const char *what,
                  read_named_fn *read)
{
    for (size_t i = 0; i < map->count && has_room(reader, map->entries[i].key); i++) {
        const struct node *name = map->entries[i].key;
        const struct node *value = map->entries[i].value;
        const struct node empty = {.kind = NODE_MAP, .at = name->at};

        if (!reader_is_name(name->text)) {
            diagnostics_add(
                reader->diagnostics, name->at,
                "this %s's name is not valid; use up to %d letters, digits, '_', '-' and "
                "'.', with no '-' first",
                what, POLICY_NAME_MAX);
        } else if (value->kind == NODE_MAP || value->kind == NODE_NULL) {
            read(reader, name->text.ptr, value->kind == NODE_MAP ? value : &empty);
        } else {
            diagnostics_add(
                reader->diagnostics, value->at,
                "the %s \"%s\" takes a map, not %s; put its keys on the lines below its "
                "name, indented, each with a colon and a space",
                what, name->text.ptr, kind_names[value->kind]);
        }
    }
}

char *reader_path(const struct reader *reader, struct span text, struct error *err)
{
    if (text.len == 0) {
        error_format(err, "the path is empty; name a file");
        return NULL;
    }
    return locate_path(reader->directory, text, err);
}

bool reader_boolean(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    bool *value = into;
    *value = span_equal_nocase(node->text, SPAN("true"));
    return *value || span_equal_nocase(node->text, SPAN("false")) ||
           FAIL(err, "this is true or false; write one of those");
}
