/* libyaml's events say where things stand in the text. The loader's tree then checks the edit. */
#include "policy/file/add_rules.h"

#include <yaml.h>

#include "common/text.h"
#include "policy/file/node_tree.h"
#include "policy/policy.h"

#define BYTE_ORDER_MARK SPAN("\xef\xbb\xbf")
/* The section, the entry's name, allow. */
#define PATH_LENGTH 3

/* Places in the text. A node is known by its first event. */

struct editor {
    struct span text; /* without its byte order mark */
    yaml_event_t *events;
    size_t count;
    const char *newline;
    const struct strlist *old, *added; /* the entry's rules */

    struct buf *out;
    size_t copied; /* how much of the text is in `out`, or has been replaced */
};

static void editor_free(struct editor *editor)
{
    for (size_t i = 0; i < editor->count; i++)
        yaml_event_delete(&editor->events[i]);
    mem_free(editor->events);
}

static bool read_events(struct editor *editor)
{
    yaml_parser_t parser;
    yaml_event_t *event;
    bool is_read;

    REQUIRE(yaml_parser_initialize(&parser));
    yaml_parser_set_input_string(&parser, (const unsigned char *)editor->text.ptr,
                                 editor->text.len);
    do {
        event = APPEND(editor->events, editor->count);
        is_read = yaml_parser_parse(&parser, event);
    } while (is_read && event->type != YAML_STREAM_END_EVENT);
    yaml_parser_delete(&parser);
    return is_read;
}

static bool is_start(const yaml_event_t *event)
{
    return event->type == YAML_MAPPING_START_EVENT || event->type == YAML_SEQUENCE_START_EVENT;
}

static bool is_end(const yaml_event_t *event)
{
    return event->type == YAML_MAPPING_END_EVENT || event->type == YAML_SEQUENCE_END_EVENT;
}

static bool is_flow(const yaml_event_t *start)
{
    return start->type == YAML_MAPPING_START_EVENT
               ? start->data.mapping_start.style == YAML_FLOW_MAPPING_STYLE
               : start->data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE;
}

static const yaml_event_t *after_node(const yaml_event_t *event)
{
    for (size_t depth = 0; (depth = depth + is_start(event) - is_end(event));)
        event++;
    return event + 1;
}

/* The value of a key that is written in the map itself, or NULL. */
static const yaml_event_t *find_value(const yaml_event_t *map, const char *name)
{
    if (!map || map->type != YAML_MAPPING_START_EVENT)
        return NULL;
    for (const yaml_event_t *key = map + 1; !is_end(key); key = after_node(after_node(key))) {
        if (key->type == YAML_SCALAR_EVENT && string_equal((char *)key->data.scalar.value, name))
            return key + 1;
    }
    return NULL;
}

/* A mark counts lines and characters. */
static size_t offset_of(const struct editor *editor, yaml_mark_t mark)
{
    struct span rest = editor->text;
    unsigned long code;
    for (size_t line = 0; line < mark.line; line++) {
        span_take_while(&rest, ascii_is_not_line_end);
        span_take(&rest, span_starts_with(rest, SPAN("\r\n")) ? 2 : 1);
    }
    for (size_t column = 0; column < mark.column && rest.len; column++)
        text_take_character(&rest, &code);
    return editor->text.len - rest.len;
}

/* Just after the last value before `event`. A block's own end lies beyond the comments after it. */
static size_t end_before(const struct editor *editor, const yaml_event_t *event)
{
    do {
        event--;
    } while (is_end(event) && event->start_mark.index == event->end_mark.index);
    size_t end = offset_of(editor, event->end_mark);
    /* A value that starts with | or > takes in its line end. */
    return span_strip_end(span_head(editor->text, end), ascii_is_line_end).len;
}

static struct span rest_of_line(const struct editor *editor, size_t offset)
{
    struct span rest = span_skip(editor->text, offset);
    return span_take_while(&rest, ascii_is_not_line_end);
}

static struct span indentation_at(const struct editor *editor, const yaml_event_t *event)
{
    struct span line =
        rest_of_line(editor, offset_of(editor, (yaml_mark_t){.line = event->start_mark.line}));
    return span_take_while(&line, ascii_is_blank);
}

/* Edits, which go from the start of the text to its end. */

static void copy_until(struct editor *editor, size_t offset)
{
    buf_add(editor->out, span_skip(span_head(editor->text, offset), editor->copied));
    editor->copied = MAX(editor->copied, offset);
}

static void finish_line(struct editor *editor)
{
    copy_until(editor, editor->copied + rest_of_line(editor, editor->copied).len);
}

static void add_joined(struct editor *editor, const struct strlist *rules, const char *first,
                       const char *between)
{
    for (size_t i = 0; i < rules->count; i++) {
        buf_add_text(editor->out, i ? between : first);
        text_add_json(editor->out, span_of(rules->items[i]));
    }
}

static void add_whole_list(struct editor *editor)
{
    add_joined(editor, editor->old, "[", ", ");
    add_joined(editor, editor->added, editor->old->count ? ", " : "[", ", ");
    buf_add_byte(editor->out, ']');
}

/* The start of a new line, indented like the one with `event`. */
static char *new_line_like(const struct editor *editor, const yaml_event_t *event, const char *text)
{
    struct span indentation = indentation_at(editor, event);
    return mem_format("%s%.*s%s", editor->newline, SPAN_ARGS(indentation), text);
}

static void extend_block_list(struct editor *editor, const yaml_event_t *list)
{
    AUTO_FREE char *dash = new_line_like(editor, list + 1, "- ");
    copy_until(editor, end_before(editor, after_node(list)));
    finish_line(editor);
    add_joined(editor, editor->added, dash, dash);
}

static void extend_flow_list(struct editor *editor, const yaml_event_t *list)
{
    const yaml_event_t *close = after_node(list) - 1, *last = close - 1;
    copy_until(editor, end_before(editor, close));
    if (last == list || last->end_mark.line == list->end_mark.line ||
        last->end_mark.line == close->start_mark.line) {
        add_joined(editor, editor->added, last == list ? "" : ", ", ", ");
        return;
    }
    /* One rule to a line, after any comment on the last one. */
    AUTO_FREE char *line = new_line_like(editor, last, "");
    AUTO_FREE char *between = mem_format(",%s", line);
    bool has_comma = span_starts_with(span_trim(rest_of_line(editor, editor->copied)), SPAN(","));
    buf_add_text(editor->out, has_comma ? "" : ",");
    finish_line(editor);
    add_joined(editor, editor->added, line, between);
    buf_add_text(editor->out, has_comma ? "," : "");
}

/* The loader flattens lists, so a value that others share can become one entry of a new list. */
static void wrap_value(struct editor *editor, const yaml_event_t *value)
{
    size_t start = offset_of(editor, value->start_mark);
    if (is_start(value) && !is_flow(value)) {
        AUTO_FREE char *dash = new_line_like(editor, value - 1, "- ");
        copy_until(editor, span_strip_end(span_head(editor->text, start), ascii_is_blank).len);
        add_joined(editor, editor->added, dash, dash);
        buf_add_text(editor->out, dash);
        editor->copied = start;
        return;
    }
    copy_until(editor, start);
    buf_add_byte(editor->out, '[');
    copy_until(editor, end_before(editor, after_node(value)));
    add_joined(editor, editor->added, ", ", ", ");
    buf_add_byte(editor->out, ']');
}

/* Drops a scalar from the text, so that something else can take its place. */
static void drop_scalar(struct editor *editor, const yaml_event_t *scalar)
{
    copy_until(editor, offset_of(editor, scalar->start_mark));
    buf_add_text(editor->out, scalar->start_mark.index == scalar->end_mark.index ? " " : "");
    editor->copied = MAX(editor->copied, end_before(editor, scalar + 1));
}

/* The keys from here down to the list, on one line. */
static void add_flow_keys(struct editor *editor, const char *const *keys)
{
    text_add_json(editor->out, span_of(keys[0]));
    buf_add_text(editor->out, keys[1] ? ": {" : ": ");
    if (keys[1])
        add_flow_keys(editor, keys + 1);
    else
        add_whole_list(editor);
    buf_add_text(editor->out, keys[1] ? "}" : "");
}

/* The same, with one key to a line. */
static void add_block_keys(struct editor *editor, const yaml_event_t *map, const char *const *keys)
{
    AUTO_FREE char *line = new_line_like(editor, map + 1, "");
    for (int depth = 0; keys[depth]; depth++) {
        buf_printf(editor->out, "%s%*s", line, 2 * depth, "");
        if (policy_is_name(span_of(keys[depth])))
            buf_add_text(editor->out, keys[depth]);
        else
            text_add_json(editor->out, span_of(keys[depth]));
        buf_add_text(editor->out, keys[depth + 1] ? ":" : ": ");
    }
    add_whole_list(editor);
}

/* A new `allow` replaces one that the entry has by a merge, so it repeats those rules. */
static void add_keys(struct editor *editor, const yaml_event_t *map, const char *const *keys)
{
    if (map->type == YAML_MAPPING_START_EVENT && !is_flow(map)) {
        copy_until(editor, end_before(editor, after_node(map)));
        finish_line(editor);
        add_block_keys(editor, map, keys);
    } else if (map->type == YAML_MAPPING_START_EVENT) {
        copy_until(editor, end_before(editor, after_node(map) - 1));
        buf_add_text(editor->out, is_end(map + 1) ? "" : ", ");
        add_flow_keys(editor, keys);
    } else {
        drop_scalar(editor, map);
        buf_add_byte(editor->out, '{');
        if (map->type == YAML_ALIAS_EVENT)
            buf_printf(editor->out, "<<: *%s, ", (char *)map->data.alias.anchor);
        add_flow_keys(editor, keys);
        buf_add_byte(editor->out, '}');
    }
}

static void edit(struct editor *editor, const char *const *path, bool wraps)
{
    const yaml_event_t *value = editor->events;
    while (value->type != YAML_MAPPING_START_EVENT)
        value++;
    while (path[0] && find_value(value, path[0]))
        value = find_value(value, *path++);

    if (path[0]) {
        add_keys(editor, value, path);
    } else if (wraps || value->type == YAML_ALIAS_EVENT) {
        wrap_value(editor, value);
    } else if (value->type == YAML_SEQUENCE_START_EVENT) {
        (is_flow(value) ? extend_flow_list : extend_block_list)(editor, value);
    } else if (value->type == YAML_SCALAR_EVENT) {
        drop_scalar(editor, value);
        add_whole_list(editor);
    }
    copy_until(editor, editor->text.len);
}

/* The check. */

static const struct node *follow(const struct node *node, const char *const *path, size_t length)
{
    for (size_t i = 0; node && i < length; i++)
        node = node_get(node, path[i]);
    return node;
}

static void list_texts(struct strlist *texts, const struct node *node)
{
    if (node && node->kind == NODE_TEXT)
        strlist_take(texts, span_dup(node->text));
    for (size_t i = 0; node && node->kind == NODE_LIST && i < node->count; i++)
        list_texts(texts, node->entries[i].value);
}

static bool has_key(const struct node *map, size_t index, const char *key)
{
    return key && index < map->count && map->kind == NODE_MAP &&
           span_equal(map->entries[index].key->text, span_of(key));
}

/* Whether two nodes are equal, but for the value at the end of `path`, which ends with NULL. */
static bool differ_only_at(const struct node *a, const struct node *b, const char *const *path)
{
    static const char *const nowhere[] = {NULL};
    static const struct node empty = {.kind = NODE_MAP};
    REQUIRE(path[0] || (a->kind == b->kind && span_equal(a->text, b->text)));
    for (size_t i = 0, j = 0;; i++, j++) {
        i += has_key(a, i, path[0]);
        j += has_key(b, j, path[0]);
        if (i == a->count || j == b->count) {
            REQUIRE(i == a->count && j == b->count);
            break;
        }
        const struct node_entry *left = &a->entries[i], *right = &b->entries[j];
        REQUIRE(left->key && right->key ? span_equal(left->key->text, right->key->text)
                                        : left->key == right->key);
        REQUIRE(differ_only_at(left->value, right->value, nowhere));
    }
    if (!path[0] || !path[1])
        return true;
    const struct node *left = node_get(a, path[0]), *right = node_get(b, path[0]);
    return right && differ_only_at(left ?: &empty, right, path + 1);
}

static bool is_as_meant(const struct editor *editor, const struct node *before,
                        const char *const *path)
{
    AUTO_NODE_TREE struct node_tree after = {0};
    AUTO_STRLIST struct strlist found = {0};
    AUTO_STRLIST struct strlist meant = {0};
    struct position at;
    struct error ignored;

    REQUIRE(node_tree_parse(&after, buf_span(editor->out), &at, &ignored) &&
            differ_only_at(before, after.root, path));
    list_texts(&found, follow(after.root, path, PATH_LENGTH));
    list_texts(&meant, follow(before, path, PATH_LENGTH));
    strlist_add_all(&meant, (const char *const *)editor->added->items);
    REQUIRE(found.count == meant.count);
    strlist_sort(&found);
    strlist_sort(&meant);
    for (size_t i = 0; i < found.count; i++)
        REQUIRE(strcmp(found.items[i], meant.items[i]) == 0);
    return true;
}

bool policy_text_add_rules(struct buf *out, struct span text, const char *section, const char *name,
                           const struct strlist *rules, struct error *err)
{
    const char *const path[PATH_LENGTH + 1] = {section, name, "allow"};
    AUTO_NODE_TREE struct node_tree tree = {0};
    AUTO_STRLIST struct strlist old = {0};
    AUTO_STRLIST struct strlist added = {0};
    struct position at;

    TRY(node_tree_parse(&tree, text, &at, err));
    if (span_contains(text, '\0'))
        return FAIL(err, "it is in UTF-16, and only a file in UTF-8 can be changed");
    if (tree.root->kind != NODE_MAP)
        return FAIL(err, "it is not a map of keys");
    list_texts(&old, follow(tree.root, path, PATH_LENGTH));
    for (size_t i = 0; i < rules->count; i++) {
        if (!strlist_has(&old, rules->items[i]))
            strlist_add_once(&added, span_of(rules->items[i]));
    }
    if (!added.count) {
        buf_add(out, text);
        return true;
    }

    AUTO(editor_free) struct editor editor = {text, .old = &old, .added = &added, .out = out};
    bool has_mark = span_take_prefix(&editor.text, BYTE_ORDER_MARK);
    struct span line_end = span_skip(editor.text, rest_of_line(&editor, 0).len);
    editor.newline = span_starts_with(line_end, SPAN("\r\n")) ? "\r\n"
                     : span_starts_with(line_end, SPAN("\r")) ? "\r"
                                                              : "\n";
    bool is_read = read_events(&editor);
    for (int wraps = 0; is_read && wraps <= 1; wraps++) {
        buf_clear(out);
        buf_add(out, has_mark ? BYTE_ORDER_MARK : SPAN(""));
        editor.copied = 0;
        edit(&editor, path, wraps);
        if (is_as_meant(&editor, tree.root, path))
            return true;
    }
    return FAIL(err,
                "a new rule would change more than the list of %s, as it does when others share "
                "that by an anchor",
                name);
}
