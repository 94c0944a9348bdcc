#include "policy/file/from_yaml.h"

#include "common/table.h"
#include "common/text.h"
#include "policy/file/saved.h"
#include "policy/file/syntax.h"

/* How much a node, or all that has been read, comes to with its aliases expanded. */
struct extent {
    size_t nodes, text, depth;
};

struct anchor {
    const struct node *node;
    struct extent extent;
};

struct builder {
    yaml_parser_t parser;
    yaml_event_t event; /* the one being looked at */
    struct span text;
    struct document *document;
    struct diagnostics *diagnostics;
    struct table anchors;
    struct extent total; /* its depth is the greatest within the node being read */
};

static bool read_node(struct builder *builder, size_t depth, const struct node **node);

static struct position here(const struct builder *builder)
{
    return syntax_position(builder->event.start_mark);
}

static bool advance(struct builder *builder)
{
    yaml_event_delete(&builder->event);
    return yaml_parser_parse(&builder->parser, &builder->event) ||
           syntax_report(builder->diagnostics, &builder->parser, builder->text);
}

static bool count(struct builder *builder, size_t depth, struct extent more)
{
    struct extent *total = &builder->total;
    total->nodes += more.nodes;
    total->text += more.text;
    total->depth = MAX(total->depth, depth + more.depth);
    if (total->depth > DOCUMENT_DEPTH_MAX)
        return diagnostics_add(builder->diagnostics, here(builder),
                               "this is nested more than %d deep; flatten it", DOCUMENT_DEPTH_MAX);
    if (total->nodes > DOCUMENT_NODES_MAX || total->text > DOCUMENT_TEXT_MAX)
        return diagnostics_add(
            builder->diagnostics, here(builder),
            "with its aliases expanded the policy has more than %zu values or %zu "
            "MiB of text; repeat less",
            DOCUMENT_NODES_MAX, DOCUMENT_TEXT_MAX / MIB);
    return true;
}

static bool read_alias(struct builder *builder, size_t depth, const struct node **node)
{
    struct span name = span_of((const char *)builder->event.data.alias.anchor);
    const struct anchor *anchor = table_get(&builder->anchors, name);
    if (!anchor)
        return diagnostics_add(builder->diagnostics, here(builder),
                               "this alias names no anchor that is complete above it; define the "
                               "anchor first, or put a value that starts with * in quotes");
    *node = anchor->node;
    return count(builder, depth, anchor->extent);
}

static bool spells_null(struct span text)
{
    return text.len == 0 || span_equal(text, SPAN("~")) || span_equal_nocase(text, SPAN("null"));
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\n';
}

static bool read_scalar(struct builder *builder, const struct node **node)
{
    struct span text =
        span_make(builder->event.data.scalar.value, builder->event.data.scalar.length);
    bool is_plain = builder->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    span_take_while(&text, is_space);
    while (text.len && is_space(text.ptr[text.len - 1]))
        text.len--;

    if (span_contains(text, '\0') || span_search(text, SPAN(SAVED_UNREADABLE)) < text.len)
        return diagnostics_add(builder->diagnostics, here(builder),
                               "this holds a control character or bytes that are not UTF-8; retype "
                               "it, and save the file as UTF-8");
    if (is_plain && text_has_curly_quote(span_head(text, strlen("\u201c"))))
        return diagnostics_add(builder->diagnostics, here(builder), SYNTAX_SMART_QUOTES);

    enum node_kind kind = is_plain && spells_null(text) ? NODE_NULL : NODE_TEXT;
    *node = node_new(builder->document, kind, here(builder), text);
    return count(builder, 0, (struct extent){.text = text.len});
}

static bool read_list(struct builder *builder, size_t depth, struct node *list)
{
    while (builder->event.type != YAML_SEQUENCE_END_EVENT) {
        const struct node *item = NULL;
        REQUIRE(read_node(builder, depth, &item));
        node_add(list, NULL, item);
    }
    return true;
}

/* The map's own keys win, then those of earlier maps. `seen` holds the keys so far. */
static bool merge(struct builder *builder, struct node *map, const struct node *from,
                  struct table *seen)
{
    if (from->kind == NODE_TEXT)
        return diagnostics_add(builder->diagnostics, from->at,
                               "<< merges only maps; give it the alias of one, like <<: *base");
    for (size_t i = 0; i < from->count; i++) {
        const struct entry *entry = &from->entries[i];
        if (from->kind == NODE_LIST)
            REQUIRE(merge(builder, map, entry->value, seen));
        else if (!table_put(seen, entry->key->text, (void *)entry->key))
            node_add(map, entry->key, entry->value);
    }
    return true;
}

static bool read_key(struct builder *builder, size_t depth, struct table *seen,
                     const struct node **key)
{
    REQUIRE(read_node(builder, depth, key));
    if ((*key)->kind == NODE_LIST || (*key)->kind == NODE_MAP)
        return diagnostics_add(builder->diagnostics, (*key)->at,
                               "a list or a map stands where a key belongs; put text that holds "
                               "[ ] or { } in quotes");
    const struct node *first = table_put(seen, (*key)->text, (void *)*key);
    if (first)
        return diagnostics_add(builder->diagnostics, (*key)->at,
                               "the key \"%.*s\" is repeated (it is on line %u too); join the two, "
                               "or remove one",
                               NAME_ARGS(first->text), first->at.line);
    return true;
}

static void free_keys(struct table *keys)
{
    table_free(keys, NULL);
}

static bool read_map(struct builder *builder, size_t depth, struct node *map)
{
    AUTO(free_keys) struct table seen = {0};
    const struct node *merged = NULL;
    while (builder->event.type != YAML_MAPPING_END_EVENT) {
        const struct node *key = NULL;
        const struct node *value = NULL;
        REQUIRE(read_key(builder, depth, &seen, &key) && read_node(builder, depth, &value));
        if (span_equal(key->text, SPAN("<<")))
            merged = value;
        else
            node_add(map, key, value);
    }
    return !merged || merge(builder, map, merged, &seen);
}

/* Leaves the builder at the node's last event. */
static bool read_content(struct builder *builder, size_t depth, const struct node **node)
{
    REQUIRE(count(builder, depth, (struct extent){.nodes = 1, .depth = 1}));
    if (builder->event.type == YAML_SCALAR_EVENT)
        return read_scalar(builder, node);

    bool is_list = builder->event.type == YAML_SEQUENCE_START_EVENT;
    struct node *parent =
        node_new(builder->document, is_list ? NODE_LIST : NODE_MAP, here(builder), SPAN(""));
    *node = parent;
    return advance(builder) && (is_list ? read_list : read_map)(builder, depth + 1, parent);
}

/* The anchor and the tag of the node that starts with `event`. Either may be empty. */
static void get_properties(const yaml_event_t *event, struct span *anchor, struct span *tag)
{
    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    bool is_list = event->type == YAML_SEQUENCE_START_EVENT;
#define PROPERTY(name)                                                 \
    span_of((const char *)(is_scalar ? event->data.scalar.name         \
                           : is_list ? event->data.sequence_start.name \
                                     : event->data.mapping_start.name))
    *anchor = PROPERTY(anchor);
    *tag = PROPERTY(tag);
#undef PROPERTY
}

/* Reads the node that starts at the current event, and moves past it. */
static bool read_node(struct builder *builder, size_t depth, const struct node **node)
{
    if (builder->event.type == YAML_ALIAS_EVENT)
        return read_alias(builder, depth, node) && advance(builder);

    struct span name;
    struct span tag;
    get_properties(&builder->event, &name, &tag);
    if (tag.len && !span_starts_with(tag, SPAN("tag:yaml.org,2002:")))
        return diagnostics_add(builder->diagnostics, here(builder),
                               "YAML reads a leading ! as a tag, and Postern knows none; remove it "
                               "(to exclude a host, list it under deny)");
    AUTO_FREE char *anchor_name = name.len ? span_dup(name) : NULL;

    struct extent before = builder->total;
    builder->total.depth = 0;
    REQUIRE(read_content(builder, depth, node));
    if (anchor_name) {
        struct anchor *anchor = NEW(struct anchor);
        anchor->node = *node;
        anchor->extent =
            (struct extent){builder->total.nodes - before.nodes, builder->total.text - before.text,
                            builder->total.depth - depth};
        mem_free(table_put(&builder->anchors, span_of(anchor_name), anchor));
    }
    builder->total.depth = MAX(builder->total.depth, before.depth);
    return advance(builder);
}

/* Empty documents, as after a last "---", do not count. */
static bool read_stream(struct builder *builder)
{
    struct document *document = builder->document;
    REQUIRE(advance(builder) && advance(builder));
    while (builder->event.type != YAML_STREAM_END_EVENT) {
        const struct node *root = NULL;
        REQUIRE(advance(builder) && read_node(builder, 0, &root) && advance(builder));
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): mistakes_add is always false.
        if (root->kind == NODE_NULL)
            continue;
        if (document->root)
            return diagnostics_add(
                builder->diagnostics, root->at,
                "a second YAML document starts here; remove the \"---\" above it");
        document->root = root;
    }
    return document->root ||
           diagnostics_add(
               builder->diagnostics, (struct position){1, 1},
               "the policy is empty; start it with \"version: 1\", or see `postern init`");
}

/* libyaml compares each %TAG with all before it, and copies its prefix at each use. */
static bool check_directives(struct span text, struct diagnostics *diagnostics)
{
    unsigned line = 1;
    for (size_t at = 0; at < text.len; at++) {
        /* YAML has line ends beyond ASCII too. */
        unsigned char before = at ? (unsigned char)text.ptr[at - 1] : '\n';
        line += at && before == '\n';
        if (text.ptr[at] == '%' && (before < ' ' || before > '~') &&
            span_starts_with(span_skip(text, at), SPAN("%TAG")))
            return diagnostics_add(diagnostics, (struct position){line, 1},
                                   "Postern knows no YAML tags; remove this %%TAG line");
    }
    return true;
}

bool document_from_yaml(struct document *document, struct span bytes,
                        struct diagnostics *diagnostics)
{
    AUTO_BUF struct buf text = {0};
    saved_to_text(&text, bytes);
    REQUIRE(check_directives(buf_span(&text), diagnostics));

    struct builder builder = {
        .text = buf_span(&text), .document = document, .diagnostics = diagnostics};
    yaml_parser_t *parser =
        mem_check(yaml_parser_initialize(&builder.parser) ? &builder.parser : NULL);
    yaml_parser_set_input_string(parser, (const unsigned char *)builder.text.ptr, builder.text.len);
    bool is_read = read_stream(&builder);

    yaml_event_delete(&builder.event);
    yaml_parser_delete(parser);
    table_free(&builder.anchors, mem_free);
    return is_read;
}
